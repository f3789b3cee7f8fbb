package ledger

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestACopyHasTheStampOfItsOriginal(t *testing.T) {
	dir := t.TempDir()
	from := filepath.Join(dir, "from")
	to := filepath.Join(dir, "to")
	must(t, os.WriteFile(from, []byte("text"), 0o640))
	info, err := os.Lstat(from)
	must(t, err)
	must(t, copyFile(from, to, info))
	want, _ := StampOf(from, true)
	if got, err := StampOf(to, true); got != want || err != nil {
		t.Errorf("got %+v (error %v), want %+v", got, err, want)
	}
}

func TestNothingIsRemovedThroughADirectoryThatHasBecomeALink(t *testing.T) {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	must(t, os.Mkdir(filepath.Join(dir, "elsewhere"), 0o755))
	must(t, os.WriteFile(filepath.Join(dir, "elsewhere/file"), nil, 0o644))
	must(t, os.Symlink("elsewhere", filepath.Join(dir, "ours")))
	if err := (OS{}).Remove(filepath.Join(dir, "ours/file")); !errors.Is(err, ErrStays) {
		t.Errorf("got %v, want the file to stay", err)
	}
}
