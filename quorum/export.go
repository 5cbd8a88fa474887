package quorum

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/quorumlock/quorumlock/quorum/internal/pace"
	"github.com/quorumlock/quorumlock/quorum/internal/tally"
	"github.com/quorumlock/quorumlock/script"
)

const opExport = "export"

// exportedLease is what another process needs to take a lease over.
type exportedLease struct {
	Name   []byte           `json:"name"` // bytes, since a name need not be UTF-8
	Owner  string           `json:"owner"`
	Token  int64            `json:"token"`
	TTL    time.Duration    `json:"ttl"`
	Stamps map[string]int64 `json:"stamps"` // by gen
}

// Export renews the lease, ends it in this process without freeing the lock,
// and returns text with which one other client can Adopt it within one TTL.
// Whoever has the text can take the lease. A re-entered lease cannot be exported.
func (l *Lease) Export(ctx context.Context) (string, error) {
	h := l.hold
	if err := l.exportable(); err != nil {
		return "", err
	}
	r, err := h.extend(ctx, opExport, tryOnce)
	if err != nil {
		return "", err
	}
	// Each further stamp is a node that the adopter can use.
	for waited := time.Duration(0); waited < min(stragglerGrace, h.terms.ttl/10) && r.where((*answer).pending) != 0; waited += time.Millisecond {
		time.Sleep(time.Millisecond)
	}
	if err := l.exportable(); err != nil {
		return "", err
	}
	// Of two calls at once, only the one whose own cause stands may return text.
	mine := fmt.Errorf("%w", errExported)
	if err := h.endHandles(h.validity.End(mine)); !errors.Is(err, mine) {
		return "", err
	}
	stamps := map[string]int64{}
	for node, a := range r.snapshot() {
		if a.ballot == tally.Yes {
			stamps[r.view.Nodes[node].Report.Gen] = a.Value
		}
	}
	text, err := json.Marshal(exportedLease{[]byte(h.name), h.claim.Owner(), h.token, h.terms.ttl, stamps})
	return base64.RawURLEncoding.EncodeToString(text), err
}

func (l *Lease) exportable() error {
	h := l.hold
	if err := l.Err(); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.handles) > 1 {
		return configError(opExport, h.name, "the lease is re-entered; release the other entries first")
	}
	return nil
}

// Adopt takes over an exported lease, with its token and, unless an option says
// otherwise, its TTL. It fails with ErrLost if the lease has expired or was
// adopted already. After any other failure the lock may be free.
func (c *Client) Adopt(ctx context.Context, exported string, options ...LockOption) (*Lease, error) {
	const op = "adopt"
	var e exportedLease
	text, err := base64.RawURLEncoding.DecodeString(exported)
	if err != nil || json.Unmarshal(text, &e) != nil || e.Owner == "" || e.Token <= 0 {
		return nil, configError(op, "", "the text is not an exported lease")
	}
	name := string(e.Name)
	key, err := c.key(op, name)
	if err != nil {
		return nil, err
	}
	terms, err := c.terms(op, name, append([]LockOption{WithTTL(e.TTL)}, options...))
	if err != nil {
		return nil, err
	}
	if err := c.enter(op, name); err != nil {
		return nil, err
	}
	defer c.calls.Done()

	// Each node hands the lease to one new owner only, so one adopter at most
	// gets a majority.
	h := &hold{client: c, name: name, claim: c.newClaim(key, script.Exclusive, terms.label), mode: script.Exclusive, token: e.Token, terms: terms}
	obstacle := errCutShort
	for try := 0; try <= len(c.links) && pace.Sleep(ctx, time.Duration(try)*time.Millisecond); try++ {
		v := c.readyView(ctx)
		if !v.Ready() {
			obstacle = v.obstacle(op, name)
			break
		}
		if ctx.Err() != nil || c.isClosing() {
			break // An adoption that is sent and then given up frees the lock.
		}
		start := c.now()
		r := c.newRound(v, voting).askAll(h.claim.Adopt(h.token, terms.ttl, e.Owner, e.Stamps))
		count := r.await(ctx, c.roundLimit(terms.ttl))
		if count.Outcome() == tally.Won && h.start(ctx, start) == nil {
			// Where it gave no stamp, the exporter's entry would keep this lease and the next out.
			c.cleanUp(v.admitted(), script.NewClaim(key, e.Owner, script.Exclusive, "").Release(), e.TTL)
			c.observe(ctx, Event{Kind: EventAcquire, Name: name, Token: h.token, RoundTrips: try + 1, Duration: c.now().Sub(start)})
			return &Lease{&h.first}, nil
		}
		if count.Outcome() == tally.Refused && !c.view().gainsOn(v) {
			obstacle = r.failure(op, name, fmt.Errorf("%w: it expired or was adopted already", ErrLost))
			break
		}
		obstacle = c.unlessCutShort(ctx, r.failure(op, name, ErrNoQuorum))
	}
	c.cleanUp(firstNodes(len(c.links)), h.claim.Release(), terms.ttl)
	return nil, c.gaveUp(ctx, op, name, obstacle)
}
