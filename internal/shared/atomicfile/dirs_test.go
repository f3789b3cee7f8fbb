package atomicfile

import (
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
)

func TestWritersThatMakeOneDirectoryAllUseTheSame(t *testing.T) {
	base := t.TempDir()
	for round := range 500 {
		var writers errgroup.Group
		for i := range 4 {
			writers.Go(func() error {
				return WriteUnsynced(filepath.Join(base, fmt.Sprint(round), fmt.Sprint(i)), nil, 0o600)
			})
		}
		if err := writers.Wait(); err != nil {
			t.Fatal(err)
		}
	}
}
