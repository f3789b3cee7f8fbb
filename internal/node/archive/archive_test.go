package archive

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

var archived = time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)

// Entries are written as "NAME MODE CONTENT", "NAME -> TARGET", "NAME => HARD-LINKED" or "NAME/ MODE".
func tarOf(entries ...string) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, e := range entries {
		words := append(strings.Fields(e), "")
		typeflags := map[string]byte{"->": tar.TypeSymlink, "=>": tar.TypeLink, "fifo": tar.TypeFifo}
		h := &tar.Header{Name: words[0], Typeflag: typeflags[words[1]], ModTime: archived}
		_, _ = fmt.Sscanf(words[1], "%o", &h.Mode)
		if h.Typeflag == 0 {
			h.Size = int64(len(words[2]))
		} else {
			h.Linkname = words[2]
		}
		_ = w.WriteHeader(h)
		_, _ = io.WriteString(w, words[2])
	}
	_ = w.Close()
	return out.Bytes()
}

func zipOf(entries map[string]fs.FileMode) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for name, mode := range entries {
		h := &zip.FileHeader{Name: name}
		if mode != 0 {
			h.SetMode(mode)
		}
		content, _ := w.CreateHeader(h)
		_, _ = io.WriteString(content, "tool")
	}
	_ = w.Close()
	return out.Bytes()
}

func compressed[W io.WriteCloser](data []byte, open func(io.Writer) (W, error)) []byte {
	var out bytes.Buffer
	w, _ := open(&out)
	_, _ = w.Write(data)
	_ = w.Close()
	return out.Bytes()
}

func gzipped(data []byte) []byte {
	return compressed(data, func(w io.Writer) (*gzip.Writer, error) { return gzip.NewWriter(w), nil })
}

var small = Options{MaxSize: 1000, MaxFiles: 10, Owner: atomicfile.Unchanged}

// unpack unpacks into "in", beside a file "secret", and lists all that is there afterwards.
func unpack(t *testing.T, archives ...[]byte) (listing string, err error) {
	top := t.TempDir()
	_ = os.WriteFile(top+"/secret", []byte("s"), 0o600)
	for _, archive := range archives {
		err = Unpack(t.Context(), bytes.NewReader(archive), top+"/in", small)
	}
	_ = filepath.Walk(top, func(path string, info fs.FileInfo, _ error) error {
		if name, _ := filepath.Rel(top, path); name != "." && name != "in" {
			content, _ := os.ReadFile(path)
			if target, err := os.Readlink(path); err == nil {
				content = []byte(target)
			}
			listing += fmt.Sprintf("%s %v %s; ", name, info.Mode(), content)
		}
		if info.IsDir() {
			_ = os.Chmod(path, 0o700)
		}
		return nil
	})
	return listing, err
}

const untouched = "secret -rw------- s; "

func TestEveryFormatKeepsModesAndLinks(t *testing.T) {
	plain := tarOf("./bin/ 750", "./bin/a 4755 one", "bin/b -> a", "bin/c => bin/a", "python -> /usr/bin/python3")
	const want = "in/bin drwxr-x--- ; in/bin/a urwxr-xr-x one; in/bin/b Lrwxrwxrwx a; in/bin/c urwxr-xr-x one; " +
		"in/python Lrwxrwxrwx /usr/bin/python3; "
	// Go cannot write this format.
	bz2, _ := base64.StdEncoding.DecodeString("QlpoOTFBWSZTWcj0KUIAAGz7gMmAAADAAG+AAADiAZ4ACAggAFRCAANA0aCKmoGg" +
		"aNAH28yEQraiJp1SZTPHBBJBI1gYkJWEJmCXPK3jnvDQ0RJCIgHxdyRThQkMj0KUIA==")
	zipped := zipOf(map[string]fs.FileMode{"tool": 0o755, "link": fs.ModeSymlink | 0o777})
	for name, tc := range map[string]struct {
		archive []byte
		want    string
	}{
		"tar": {plain, want},
		"gz":  {gzipped(plain), want},
		"xz":  {compressed(plain, xz.NewWriter), want},
		"zst": {compressed(plain, func(w io.Writer) (*zstd.Encoder, error) { return zstd.NewWriter(w) }), want},
		"bz2": {bz2, "in/a -rwxr-xr-x one; "},
		"zip": {zipped, "in/link Lrwxrwxrwx tool; in/tool -rwxr-xr-x tool; "},
		"dos": {zipOf(map[string]fs.FileMode{`.\tool`: 0}), "in/tool -rw-r--r-- tool; "},
	} {
		if got, err := unpack(t, tc.archive); got != tc.want+untouched || err != nil {
			t.Errorf("%s: got %q (error %v), want %q", name, got, err, tc.want+untouched)
		}
	}
}

func TestASecondArchiveIsLaidOverTheFirst(t *testing.T) {
	first := tarOf("d/ 700", "d/a 600 old", "d/b 600 kept", "out -> ../secret")
	second := tarOf("d/ 755", "d/a 644 new", "out 644 x")
	const want = "in/d drwx------ ; in/d/a -rw-r--r-- new; in/d/b -rw------- kept; in/out -rw-r--r-- x; " + untouched
	if got, err := unpack(t, first, second); got != want || err != nil {
		t.Errorf("got %q (error %v), want %q", got, err, want)
	}
}

func TestASecondArchiveCannotWriteThroughALinkOfTheFirst(t *testing.T) {
	const want = "in/up Lrwxrwxrwx ..; " + untouched
	if got, err := unpack(t, tarOf("up -> .."), tarOf("a 644 a", "up/secret 644 x")); got != want || err == nil {
		t.Errorf("got %q (error %v), want %q and an error", got, err, want)
	}
}

var refused = map[string][]byte{
	"outside the directory": tarOf("a 644 a", "../secret 644 x"),
	`"/etc/x"`:              tarOf("/etc/x 644 x"),
	"no directory within":   tarOf("up -> ../../..", "up/secret 644 x"),
	"escapes":               tarOf("h => ../../../secret"),
	`"../secret"`:           zipOf(map[string]fs.FileMode{"../secret": 0o644}),
	"device or a pipe":      tarOf("p fifo"),
	"(maxFiles)":            tarOf(strings.Split(strings.Repeat("a 644 a,", 10)+"b 644 b", ",")...),
	"(maxSize)":             tarOf("a 644 " + strings.Repeat("x", 1001)),
	"limit of 1000 bytes":   gzipped(make([]byte, 10<<20)),
	"unexpected EOF":        gzipped(tarOf("a 644 a"))[:40],
	"not a whole tar":       []byte("<html>Access denied</html>"),
}

func TestARefusedArchiveChangesNothing(t *testing.T) {
	for want, archive := range refused {
		if got, err := unpack(t, archive); got != untouched || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %q (error %v), want %q and an error with %q", got, err, untouched, want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	for _, archive := range refused {
		f.Add(archive)
	}
	f.Add(tarOf("d/ 755", "d/l -> ..", "d/l/a 644 a"))
	f.Fuzz(func(t *testing.T, archive []byte) {
		got, _ := unpack(t, archive)
		onlyInside := strings.HasPrefix(got, "in/") && strings.HasSuffix(got, untouched)
		if got != untouched && !onlyInside {
			t.Errorf("got %q, want no change outside in/", got)
		}
	})
}
