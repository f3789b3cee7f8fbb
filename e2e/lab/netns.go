package lab

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// network is a network namespace with no way out. What runs in it, and all that this starts or listens on, stays there.
type network chan func()

func newNetwork(tb testing.TB) network {
	n := make(network)
	entered := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with the goroutine
		entered <- unix.Unshare(unix.CLONE_NEWNET)
		for work := range n {
			work()
		}
	}()
	tb.Cleanup(func() { close(n) })
	Must(tb, <-entered)
	return n
}

// do runs work on the namespace's own thread.
func (n network) do(work func() error) error {
	result := make(chan error)
	n <- func() { result <- work() }
	return <-result
}
