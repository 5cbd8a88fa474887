package fencing

import (
	"context"
	"reflect"
	"runtime"
	"time"
)

// nestedWait bounds the wait of a call made inside a callback. Only such a
// call can deadlock: on its own caller, or on a rival that took two resources
// in the other order.
const nestedWait = 2 * time.Second

// runCallback runs fn under a stack frame that insideCallback can find.
// Callbacks take no context that could carry the fact.
//
//go:noinline
func runCallback(fn func() error) error { return fn() }

func insideCallback() bool {
	marker := reflect.ValueOf(runCallback).Pointer()
	var callers [64]uintptr
	for skip := 0; ; skip += len(callers) {
		n := runtime.Callers(skip, callers[:])
		for _, pc := range callers[:n] {
			if runtime.FuncForPC(pc-1).Entry() == marker {
				return true
			}
		}
		if n < len(callers) {
			return false
		}
	}
}

// limitNestedWait calls cancel with ErrNested if the caller is inside a
// callback and has not called stop within nestedWait. Stop reports whether it
// came in time.
func limitNestedWait(cancel context.CancelCauseFunc) (stop func() bool) {
	if !insideCallback() {
		return func() bool { return true }
	}
	return time.AfterFunc(nestedWait, func() { cancel(ErrNested) }).Stop
}
