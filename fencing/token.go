package fencing

// Token orders the exclusive grants of one lock name. It is positive and
// below 2^53, so it is exact in JSON, Lua and a SQL BIGINT.
type Token int64

// SharedToken is the token of a read lock. A guard's write path does not
// accept it.
type SharedToken int64

// SlotToken is the token of one slot of a semaphore. Tokens of different
// slots have no order, so a guard keeps one mark per slot.
type SlotToken struct {
	Slot  int
	Token Token
}
