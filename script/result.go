package script

import (
	"errors"
	"fmt"
	"time"

	"github.com/gomodule/redigo/redis"
)

// Status is the outcome of one step on one node.
type Status string

// The outcomes, and what each puts in Result.Value.
const (
	OK         Status = "ok"      // the vote of an acquire, or the stamp of a renewal
	Missing    Status = "missing" // the owner does not hold the lock here
	Busy       Status = "busy"    // milliseconds until the holder expires
	Queued     Status = "queued"  // milliseconds until the earlier waiter expires
	Foreign    Status = "foreign" // milliseconds until another library's key expires
	UserData   Status = "data"    // the key has no TTL, so it is no lock
	WrongSize  Status = "size"    // the size that the semaphore's holders gave
	SlotTaken  Status = "slot"    // a slot that is free
	NotServing Status = "cooling" // the node took no part
	Failed     Status = "failed"  // a command failed; see Result.Err
)

// Result is a node's answer to one step.
type Result struct {
	Status Status
	Value  int64
	Err    error
	Lock   *Lock // from Inspect
}

// Lock is one node's record of a lock.
type Lock struct {
	Waiters int
	Holders []Holder
}

// Holder is one node's record of one owner.
type Holder struct {
	Owner string
	Vote  int64 // the token, once confirmed or renewed
	Left  time.Duration
	Depth int
	Mode  Mode
	Info  string
}

// Standing is whether a node's answers to a batch can count.
type Standing string

// A node that is Out ran no step; its Report says why.
const (
	Serving Standing = "serving"
	Cooling Standing = "cooling"
	Out     Standing = "out"
)

// BatchReply is a node's answer to a batch.
type BatchReply struct {
	Standing Standing
	Gen      string
	results  []any
}

var errMalformed = errors.New("malformed reply to the lock script")

// ParseBatch reads the reply to the batch of that number and size.
func ParseBatch(reply any, number int64, size int) (BatchReply, error) {
	values, _ := reply.([]any)
	if len(values) < 3 {
		return BatchReply{}, errMalformed
	}
	// A proxy that swallowed a reply must not give one caller another's vote.
	if echo, _ := redis.Int64(values[0], nil); echo != number {
		return BatchReply{}, errMalformed
	}
	standing, _ := values[1].([]byte)
	gen, _ := values[2].([]byte)
	batch := BatchReply{Standing: Standing(standing), Gen: string(gen), results: values[3:]}
	if batch.Standing != Out && len(batch.results) != size {
		return BatchReply{}, errMalformed
	}
	return batch, nil
}

// Result returns the answer to the batch's ith step.
func (b BatchReply) Result(i int) Result {
	if b.Standing == Out {
		return Result{Status: NotServing}
	}
	if value, ok := b.results[i].(int64); ok && value > 0 {
		return Result{Status: OK, Value: value}
	} else if ok {
		return Result{Status: Missing}
	}
	values, _ := b.results[i].([]any)
	result, err := parseDetailed(values)
	if err != nil {
		return Result{Status: Failed, Err: fmt.Errorf("%w: %w", errMalformed, err)}
	}
	return result
}

func parseDetailed(values []any) (result Result, err error) {
	if values, err = redis.Scan(values, &result.Status); err != nil || len(values) == 0 {
		return result, err
	}
	switch result.Status {
	case "lock":
		lock, err := parseLock(values)
		return Result{Status: OK, Lock: lock}, err
	case Failed:
		text, err := redis.String(values[0], nil)
		return Result{Status: Failed, Err: redis.Error(text)}, err
	default:
		result.Value, err = redis.Int64(values[0], nil)
		return result, err
	}
}

func parseLock(values []any) (*Lock, error) {
	var lock Lock
	holders, err := redis.Scan(values, &lock.Waiters)
	if err != nil {
		return nil, err
	}
	for _, entry := range holders {
		var h Holder
		fields, _ := entry.([]any)
		if _, err := redis.Scan(fields, &h.Owner, &h.Vote, &h.Left, &h.Depth, &h.Mode, &h.Info); err != nil {
			return nil, err
		}
		h.Left = fromMilliseconds(int64(h.Left))
		lock.Holders = append(lock.Holders, h)
	}
	return &lock, nil
}
