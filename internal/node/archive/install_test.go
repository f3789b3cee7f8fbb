package archive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/zstd"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unpackInto(t *testing.T, dir string, options Options, entries ...string) error {
	return Unpack(t.Context(), bytes.NewReader(tarOf(entries...)), dir, options)
}

// checkModes takes names beneath a directory, each with what ls would show for it.
func checkModes(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	for name, mode := range want {
		if info, err := os.Lstat(filepath.Join(dir, name)); err != nil || info.Mode().String() != mode {
			t.Errorf("%s: got %v and %v, want %s", name, info, err, mode)
		}
	}
}

func TestStripIsThatOfTar(t *testing.T) {
	dir := t.TempDir()
	options := small
	options.Strip = 1
	must(t, unpackInto(t, dir, options, "top 644 x", "v1/ 700", "v1/bin/a 755 a", "v1/b => v1/bin/a", "./dot 644 d"))
	checkModes(t, dir, map[string]string{
		"bin": "drwxr-xr-x", "bin/a": "-rwxr-xr-x", "b": "-rwxr-xr-x", "dot": "-rw-r--r--",
	})
	if names, _ := os.ReadDir(dir); len(names) != 3 {
		t.Errorf("got %v, want three entries", names)
	}
	if err := unpackInto(t, dir, options, "top 644 x"); !strings.Contains(fmt.Sprint(err), "leaves nothing") {
		t.Errorf("got %v, want an error for a strip that takes all", err)
	}
}

func TestTheMachinesOwnLinksAreFollowedWithinTheTarget(t *testing.T) {
	root := t.TempDir()
	must(t, errors.Join(
		os.Mkdir(root+"/run", 0o755),
		os.Mkdir(root+"/var", 0o755),
		os.Symlink(root+"/run", root+"/var/run"),
		os.Symlink("/run", root+"/var/lock"), // as a trial under a root has it
	))
	options := small
	options.Root = layout.Root(root)
	must(t, unpackInto(t, root, options, "var/run/a 644 a", "var/lock/b 600 b"))
	checkModes(t, root, map[string]string{"run/a": "-rw-r--r--", "run/b": "-rw-------", "var/run": "Lrwxrwxrwx"})
	if err := unpackInto(t, root+"/var", options, "run/c 644 c"); !strings.Contains(fmt.Sprint(err), "within the target") {
		t.Errorf("got %v, want a link out of the target refused", err)
	}
}

// BeforeChange comes just before the first rename, and Installed right after the last.
func TestDirectoriesHaveTheirModesAndTimesWhenTheyAppear(t *testing.T) {
	dir := t.TempDir() + "/new/target"
	options := small
	options.Installed = func([]string) {
		checkModes(t, dir, map[string]string{"..": "drwxr-xr-x", ".": "drwxr-xr-x", "d": "drwx------", "d/e": "dr-x------"})
		if info, _ := os.Stat(dir + "/d"); !info.ModTime().Equal(archived) {
			t.Errorf("got the time %v, want %v", info.ModTime(), archived)
		}
	}
	must(t, unpackInto(t, dir, options, "./ 750", "d/ 700", "d/e/ 500", "d/a 644 a", "d/l -> a"))
	must(t, unpackInto(t, dir, small, "./ 750", "d/ 700", "d/a 644 a", "d/l -> a"))
	for _, name := range []string{".", "d", "d/a", "d/l"} {
		if info, _ := os.Lstat(filepath.Join(dir, name)); !info.ModTime().Equal(archived) {
			t.Errorf("%s after a second time: got %v, want %v", name, info.ModTime(), archived)
		}
	}
}

func TestOnlyADifferenceIsAChange(t *testing.T) {
	dir := t.TempDir()
	for _, tc := range []struct {
		entries []string
		want    bool
	}{
		{[]string{"d/a 644 one", "l -> a"}, true},
		{[]string{"d/a 644 one", "l -> a"}, false},
		{[]string{"d/a 644 two"}, true},
		{[]string{"d/a 600 two"}, true},
		{[]string{"l -> b"}, true},
	} {
		changed := false
		options := small
		options.BeforeChange = func() error {
			changed = true
			return nil
		}
		must(t, unpackInto(t, dir, options, tc.entries...))
		if changed != tc.want {
			t.Errorf("%q: got %v, want %v", tc.entries, changed, tc.want)
		}
	}
}

func TestAnErrorAtTheEndOfTheStreamChangesNothing(t *testing.T) {
	mismatch := errors.New("the digest does not match")
	plain := tarOf("a 644 a")
	for _, archive := range [][]byte{plain, gzipped(plain), zipOf(map[string]fs.FileMode{"a": 0o644})} {
		dir := t.TempDir()
		err := Unpack(t.Context(), io.MultiReader(bytes.NewReader(archive), iotest.ErrReader(mismatch)), dir+"/in", small)
		if left, _ := os.ReadDir(dir); !errors.Is(err, mismatch) || len(left) > 0 {
			t.Errorf("got %v and %v, want the error and an empty directory", err, left)
		}
	}
}

func TestACopyKeepsAllThatARenameWould(t *testing.T) {
	dir := t.TempDir()
	must(t, unpackInto(t, dir, small, "from/ 750", "from/d/a 4755 a", "from/l -> d/a"))
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	must(t, copyAcross(root, "from", "to", "a"))
	checkModes(t, dir, map[string]string{"to": "drwxr-x---"})
	for _, name := range []string{"/d/a", "/l"} {
		if !atomicfile.Same(dir+"/from"+name, dir+"/to"+name) {
			t.Errorf("%s differs", name)
		}
	}
}

func TestTwoNamesForOneNewDirectoryAreMerged(t *testing.T) {
	root := t.TempDir()
	must(t, errors.Join(os.MkdirAll(root+"/usr/lib", 0o755), os.Symlink("usr/lib", root+"/lib")))
	must(t, unpackInto(t, root, small, "lib/app/a 644 a", "usr/lib/app/b 600 b"))
	checkModes(t, root, map[string]string{"usr/lib/app/a": "-rw-r--r--", "usr/lib/app/b": "-rw-------"})
}

func TestMachinesThatShareAFilesystemInstallOnlyWhatTheyHaveRead(t *testing.T) {
	dir := t.TempDir() + "/tools"
	first, second, third := small, small, small
	first.Writer, second.Writer, third.Writer = "i-1", "i-2", "i-3"
	first.BeforeChange = func() error { // when it is about to move its stage into place
		cutOff := io.MultiReader(bytes.NewReader(tarOf("wrong 644 x")), iotest.ErrReader(io.ErrUnexpectedEOF))
		if err := Unpack(t.Context(), cutOff, dir, second); err == nil {
			t.Error("an archive that was cut off was unpacked")
		}
		return unpackInto(t, dir, third, "d/b 600 b")
	}
	must(t, unpackInto(t, dir, first, "d/a 644 a"))
	checkModes(t, dir, map[string]string{"d/a": "-rw-r--r--", "d/b": "-rw-------"})
	if names, _ := os.ReadDir(dir); len(names) != 1 {
		t.Errorf("got %v, want only d", names)
	}
}

func TestZstdWithALongWindow(t *testing.T) {
	var archive bytes.Buffer
	w, err := zstd.NewWriter(&archive, zstd.WithWindowSize(256<<20), zstd.WithEncoderConcurrency(1))
	must(t, err)
	_, err = w.Write(tarOf("a 644 a"))
	must(t, errors.Join(err, w.Flush(), w.Close())) // with the flush, it cannot know that a small window would do
	dir := t.TempDir()
	must(t, Unpack(t.Context(), &archive, dir, small))
	checkModes(t, dir, map[string]string{"a": "-rw-r--r--"})
}
