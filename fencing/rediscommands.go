package fencing

import (
	"context"
	_ "embed" // for the Lua
	"fmt"

	"github.com/gomodule/redigo/redis"
)

var (
	//go:embed lua/commands.lua
	commandsLua    string
	commandsScript = NewScript(commandsLua)
)

// maxCommandWords stays well clear of the most values that Lua can unpack.
const maxCommandWords = 4096

// Command is a Redis command's name followed by its arguments, such as
// Command{"SET", "stock:42", 9}: at most 4096 words.
type Command []any

// Do runs the commands as one atomic step and returns a reply for each, in
// redigo's types, unless the resource has seen a higher token. Use it for an
// exclusive holder's reads as well as its writes.
//
// It stops at a command that fails, and returns the replies before it with
// the error. Redis does not roll those commands back.
func (g *Redis) Do(ctx context.Context, resource string, token Token, commands ...Command) ([]any, error) {
	return g.do(ctx, token.claimOn(resource), commands)
}

// DoRead is Do for a read lock; the commands must only read.
func (g *Redis) DoRead(ctx context.Context, resource string, token SharedToken, commands ...Command) ([]any, error) {
	return g.do(ctx, token.claimOn(resource), commands)
}

// DoSlot is Do for one slot of a semaphore.
func (g *Redis) DoSlot(ctx context.Context, resource string, token SlotToken, commands ...Command) ([]any, error) {
	return g.do(ctx, token.claimOn(resource), commands)
}

func (g *Redis) do(ctx context.Context, c claim, commands []Command) ([]any, error) {
	var args []any
	for i, command := range commands {
		if len(command) == 0 || len(command) > maxCommandWords {
			return nil, fmt.Errorf("fencing: command %d has %d words, not 1 to %d; nothing ran", i+1, len(command), maxCommandWords)
		}
		args = append(append(args, len(command)), command...)
	}
	values, err := redis.Values(g.eval(ctx, c, commandsScript, nil, args))
	if err != nil {
		return nil, err
	}
	replies, err := redis.Values(values[0], nil)
	if len(values) > 1 {
		failure := redis.Error(fmt.Sprintf("%s", values[1]))
		err = fmt.Errorf("fencing: command %d of %d failed, and any before it stay applied: %w", len(replies)+1, len(commands), failure)
	}
	return replies, err
}
