package fencing

import (
	"context"
	_ "embed" // for the Lua
	"errors"
	"fmt"
	"strconv"

	"github.com/gomodule/redigo/redis"
)

var (
	//go:embed lua/guard.lua
	guardLua string
	//go:embed lua/retire.lua
	retireLua    string
	retireScript = redis.NewScript(1, retireLua)
)

// ErrEviction means that a Redis server may evict marks, which would let old
// tokens back in. The guarded access did not run.
var ErrEviction = errors.New("fencing: the server may evict marks")

// Redis fences data in one Redis or Valkey server. It keeps its marks in one
// hash there, and runs each access in the same script as the check. It is safe
// for concurrent use.
type Redis struct {
	pool     *redis.Pool
	marksKey string
}

// RedisOption configures [NewRedis].
type RedisOption func(*Redis)

// WithMarksKey names the hash of marks. The default is quorumlock-marks.
func WithMarksKey(key string) RedisOption { return func(g *Redis) { g.marksKey = key } }

// NewRedis returns a guard for the data on the server behind pool. It does no I/O.
func NewRedis(pool *redis.Pool, opts ...RedisOption) *Redis {
	g := &Redis{pool: pool, marksKey: "quorumlock-marks"}
	for _, opt := range opts {
		opt(g)
	}
	return g
}

// Script is a Lua script with the guard's check in front of it.
type Script struct{ script *redis.Script }

// NewScript wraps source, which uses KEYS, ARGV and return as under EVAL and
// has no "#!" line. Make each Script once and reuse it.
func NewScript(source string) *Script {
	// Source starts on line 1, so that the server's errors give its own line numbers.
	return &Script{redis.NewScript(-1, "local function access(KEYS, ARGV) "+source+"\nend\n"+guardLua)}
}

// Eval runs script and returns its reply, unless the resource has seen a
// higher token. Use it for an exclusive holder's reads as well as its writes.
// Redis does not roll back: a script that fails keeps its earlier writes, and
// the mark stays raised.
func (g *Redis) Eval(ctx context.Context, resource string, token Token, script *Script, keys []string, args ...any) (any, error) {
	return g.eval(ctx, token.claimOn(resource), script, keys, args)
}

// EvalRead is Eval for a read lock; script must only read.
func (g *Redis) EvalRead(ctx context.Context, resource string, token SharedToken, script *Script, keys []string, args ...any) (any, error) {
	return g.eval(ctx, token.claimOn(resource), script, keys, args)
}

// EvalSlot is Eval for one slot of a semaphore.
func (g *Redis) EvalSlot(ctx context.Context, resource string, token SlotToken, script *Script, keys []string, args ...any) (any, error) {
	return g.eval(ctx, token.claimOn(resource), script, keys, args)
}

// Retire deletes the marks that are at or below floor; see [Guard.Retire].
// It is safe beside other calls, and to repeat after an error.
func (g *Redis) Retire(ctx context.Context, floor Token) error {
	if err := floor.validate(); err != nil {
		return err
	}
	for cursor := "0"; ; {
		next, err := redis.String(g.run(ctx, retireScript, g.marksKey, floor.String(), cursor, retirePage))
		if err != nil {
			return fmt.Errorf("fencing: retire marks: %w", err)
		}
		if cursor = next; cursor == "0" {
			return nil
		}
	}
}

func (g *Redis) eval(ctx context.Context, c claim, script *Script, keys []string, args []any) (any, error) {
	if err := c.validate(); err != nil {
		return nil, err
	}
	words := make([]any, 0, len(keys)+len(args)+5)
	words = append(words, len(keys)+1)
	for _, key := range keys {
		words = append(words, key)
	}
	words = append(words, g.marksKey)
	words = append(words, args...)
	words = append(words, strconv.Itoa(c.slot)+":"+c.resource, c.token.String(), c.shared)

	var status string
	var reply any
	values, err := redis.Values(g.run(ctx, script.script, words...))
	if err == nil {
		_, err = redis.Scan(values, &status)
	}
	if err != nil {
		return nil, fmt.Errorf("fencing: access %q: %w", c.resource, err)
	}
	if len(values) > 1 {
		reply = values[1]
	}
	switch status {
	case "stale":
		mark, err := redis.Int64(reply, nil)
		if err != nil {
			return nil, fmt.Errorf("fencing: the mark of %q: %w", c.resource, err)
		}
		return nil, c.stale(Token(mark))
	case "evicts":
		return nil, fmt.Errorf("%w: its maxmemory-policy is %s; use noeviction or a volatile policy", ErrEviction, reply)
	case "noinfo":
		return nil, fmt.Errorf("%w: the guard must be allowed to read maxmemory-policy from INFO: %s", ErrEviction, reply)
	}
	if failure, ok := reply.(redis.Error); ok {
		return nil, failure
	}
	return flagRounded(reply), nil
}

func (g *Redis) run(ctx context.Context, script *redis.Script, words ...any) (any, error) {
	if err := ctx.Err(); err != nil { // redigo would send the command first
		return nil, withCause(ctx, err)
	}
	conn, err := g.pool.GetContext(ctx)
	if err != nil {
		return nil, withCause(ctx, err)
	}
	defer conn.Close()
	reply, err := script.DoContext(ctx, conn, words...)
	if err != nil {
		return nil, withCause(ctx, err)
	}
	return reply, nil
}

// flagRounded puts an error in place of each integer too large to have passed
// through Lua intact.
func flagRounded(reply any) any {
	switch reply := reply.(type) {
	case int64:
		if reply > int64(MaxToken) || reply < -int64(MaxToken) {
			return redis.Error("the command ran, but Lua may have rounded its integer reply, which is 2^53 or more; read the value as a string")
		}
	case []any:
		for i := range reply {
			reply[i] = flagRounded(reply[i])
		}
	}
	return reply
}
