package archive

import (
	"errors"
	"syscall"
	"testing"
	"testing/synctest"
)

func TestAWriteThatAnEarlyFlushHasLostIsAnError(t *testing.T) {
	for name, next := range map[string]func(*flusher) error{
		"at the end":        (*flusher).finish,
		"at the next flush": func(f *flusher) error { return f.wrote(flushEvery) },
	} {
		synctest.Test(t, func(t *testing.T) {
			results := make(chan error, 1)
			results <- syscall.EIO
			close(results) // later flushes succeed
			f := &flusher{sync: func() error { return <-results }}
			if err := f.wrote(flushEvery); err != nil {
				t.Fatal(err)
			}
			synctest.Wait()
			if err := next(f); !errors.Is(err, syscall.EIO) {
				t.Errorf("%s: got %v, want EIO", name, err)
			}
		})
	}
}
