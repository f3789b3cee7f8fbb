// Package blocking bounds calls that ignore their context, such as a read from
// a pipe or from a hung network filesystem.
package blocking

import (
	"context"
	"io"
	"os"
	"time"
)

// Call returns the result of call. Once ctx has ended it waits for grace at
// most, and then returns the cause and leaves call running.
func Call[T any](ctx context.Context, grace time.Duration, call func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := call()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
	}
	select {
	case r := <-done:
		return r.value, r.err
	case <-time.After(grace):
		var zero T
		return zero, context.Cause(ctx)
	}
}

// Do is Call for a function without a result.
func Do(ctx context.Context, grace time.Duration, call func() error) error {
	_, err := Call(ctx, grace, func() (struct{}, error) { return struct{}{}, call() })
	return err
}

// Moment is a grace in which a call that is not stuck can return its own error.
const Moment = 100 * time.Millisecond

// ReadFile reads at most limit bytes of a file, which may be a pipe that nobody writes to.
func ReadFile(ctx context.Context, path string, limit int64) ([]byte, error) {
	return Call(ctx, Moment, func() ([]byte, error) {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		return io.ReadAll(io.LimitReader(file, limit))
	})
}
