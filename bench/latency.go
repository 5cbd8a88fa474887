package bench

import (
	"cmp"
	"encoding/json"
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

const (
	longestLatency    = time.Hour
	significantDigits = 3
)

// Latency is how long one kind of call took, to three digits. Calls that failed
// are counted and have no part in the percentiles. The zero value is empty.
type Latency struct {
	Errors     int64
	FirstError string
	histogram  *hdrhistogram.Histogram
}

// Count returns the number of calls that succeeded.
func (l Latency) Count() int64 {
	if l.histogram == nil {
		return 0
	}
	return l.histogram.TotalCount()
}

// Percentile returns the time within which p percent of calls succeeded, or 0
// if none did.
func (l Latency) Percentile(p float64) time.Duration {
	if l.Count() == 0 {
		return 0
	}
	return time.Duration(l.histogram.ValueAtPercentile(p))
}

func (l *Latency) values() *hdrhistogram.Histogram {
	if l.histogram == nil {
		l.histogram = hdrhistogram.New(1, int64(longestLatency), significantDigits)
	}
	return l.histogram
}

func (l *Latency) record(took time.Duration, err error) {
	if err != nil {
		l.fail(1, err)
		return
	}
	_ = l.values().RecordValue(int64(min(max(took, 0), longestLatency))) // in range, so it cannot fail
}

func (l *Latency) fail(calls int64, err error) {
	if l.Errors == 0 {
		l.FirstError = err.Error()
	}
	l.Errors += calls
}

func (l *Latency) merge(other Latency) {
	l.Errors += other.Errors
	l.FirstError = cmp.Or(l.FirstError, other.FirstError)
	if other.histogram != nil {
		l.values().Merge(other.histogram)
	}
}

type latencyJSON struct {
	Count      int64         `json:"count"`
	Errors     int64         `json:"errors"`
	FirstError string        `json:"first_error,omitempty"`
	P50        time.Duration `json:"p50_ns"`
	P99        time.Duration `json:"p99_ns"`
	P999       time.Duration `json:"p99_9_ns"`
	Max        time.Duration `json:"max_ns"`
	Histogram  string        `json:"hdr_histogram,omitempty"`
}

// MarshalJSON writes the usual percentiles, and the whole histogram in the
// compressed form that HdrHistogram's tools read.
func (l Latency) MarshalJSON() ([]byte, error) {
	out := latencyJSON{
		Count: l.Count(), Errors: l.Errors, FirstError: l.FirstError,
		P50: l.Percentile(50), P99: l.Percentile(99), P999: l.Percentile(99.9), Max: l.Percentile(100),
	}
	if l.histogram != nil {
		encoded, err := l.histogram.Encode(hdrhistogram.V2CompressedEncodingCookieBase)
		if err != nil {
			return nil, err
		}
		out.Histogram = string(encoded)
	}
	return json.Marshal(out)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (l *Latency) UnmarshalJSON(data []byte) (err error) {
	var in latencyJSON
	if err = json.Unmarshal(data, &in); err != nil {
		return err
	}
	*l = Latency{Errors: in.Errors, FirstError: in.FirstError}
	if in.Histogram != "" {
		l.histogram, err = hdrhistogram.Decode([]byte(in.Histogram))
	}
	return err
}
