package fetch

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"weak"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

// stream returns what the last call of consume has read, and how many calls there were.
func (f fixture) stream(req Request) (content []byte, calls int, err error) {
	err = f.client.Stream(f.t.Context(), req, f.t.TempDir(), func(r io.Reader) (err error) {
		calls++
		content, err = io.ReadAll(r)
		return err
	})
	return content, calls, err
}

func (f fixture) putRandom(name string, size int) (content []byte, sum string) {
	content = make([]byte, size)
	_, _ = rand.Read(content)
	f.Put(name, content)
	return content, fmt.Sprintf("%x", sha256.Sum256(content))
}

func TestAStreamComesWholeWhateverItsServerDoes(t *testing.T) {
	f := setup(t)
	want, sum := f.putRandom("big", 11*streamPart+17)
	noRanges := func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		r.Header.Del("Range")
		next.ServeHTTP(w, r)
	}
	for name, tc := range map[string]struct {
		hook      world.Hook
		wantCalls int
	}{
		"in ranges":             {nil, 1},
		"ranges that break off": {world.Faults("503", "cut", "cut", "reset", "500"), 1},
		"it ignores ranges":     {noRanges, 2},
	} {
		f.Hook("/big", tc.hook)
		got, calls, err := f.stream(Request{Source: f.Origin + "/big", SHA256: sum})
		if err != nil || !bytes.Equal(got, want) || calls != tc.wantCalls {
			t.Errorf("%s: got %d bytes in %d calls and %v, want %d in %d", name, len(got), calls, err, len(want), tc.wantCalls)
		}
	}
}

func TestAStreamThatHasEndedLetsGoOfItsBuffers(t *testing.T) {
	f := setup(t)
	f.putRandom("big", 3*streamPart)
	err := f.client.Stream(t.Context(), Request{Source: f.Origin + "/big"}, t.TempDir(), func(r io.Reader) error {
		if _, err := r.Read(make([]byte, 1)); err != nil {
			return err
		}
		firstBuffer := weak.Make(&r.(*verifier).from.(*partReader).current.data[0])
		if _, err := io.Copy(io.Discard, r); err != nil {
			return err
		}
		runtime.GC()
		if firstBuffer.Value() != nil {
			t.Error("a buffer is still in memory")
		}
		runtime.KeepAlive(r)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestASmallStreamThatIsCutStartsOver(t *testing.T) {
	f := setup(t)
	f.Hook("/boot/a", world.Faults("cut"))
	if got, calls, err := f.stream(Request{Source: "s3://boot/a"}); string(got) != "content" || calls != 2 {
		t.Errorf("got %q in %d calls and %v", got, calls, err)
	}
}

func TestAStreamWithAWrongDigestNeverEnds(t *testing.T) {
	f := setup(t)
	f.putRandom("big", 3*streamPart)
	refused := errors.New("it is no archive")
	for name, consume := range map[string]func(io.Reader) error{
		"it is read": func(r io.Reader) error {
			if _, err := io.Copy(io.Discard, r); err != nil {
				return err
			}
			t.Error("the reader came to its end")
			return nil
		},
		"it is refused early": func(io.Reader) error { return refused },
	} {
		err := f.client.Stream(t.Context(), Request{Source: "s3://boot/big", SHA256: strings.Repeat("0", 64)}, "/", consume)
		if reason := bootstrap.AsFailure(err, "").Reason; reason != bootstrap.ChecksumMismatch {
			t.Errorf("%s: got %v", name, err)
		}
	}
	err := f.client.Stream(t.Context(), Request{Source: "s3://boot/big"}, "/", func(io.Reader) error { return refused })
	if !errors.Is(err, refused) || err.Error() != refused.Error() {
		t.Errorf("got %v, want the consumer's own error", err)
	}
}

func TestASizeBeyondTheDiskIsDiskFull(t *testing.T) {
	f := setup(t)
	for _, size := range []string{"9000000000000000000", "9223372036854775807", "60000000000000"} {
		f.Hook("/huge", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Length", size)
			w.Header().Set("Accept-Ranges", "bytes")
			w.Header().Set("ETag", `"1"`)
		})
		_, fileErr := f.get(Request{Source: f.Origin + "/huge"})
		_, _, streamErr := f.stream(Request{Source: f.Origin + "/huge"})
		for _, err := range []error{fileErr, streamErr} {
			if reason := bootstrap.AsFailure(err, "").Reason; reason != bootstrap.DiskFull {
				t.Errorf("%s: got %v", size, err)
			}
		}
	}
}

func TestAVersionOfAnObject(t *testing.T) {
	f := setup(t)
	t.Setenv("STORAGE_EMULATOR_HOST", f.Origin)
	f.Hook("/boot/a", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		fmt.Fprint(w, r.URL.Query().Get("versionId"), r.URL.Query().Get("generation"))
	})
	f.gets("s3://boot/a?versionId=3sL4+k/q%2Bx.", []byte("3sL4+k/q+x."))
	f.gets("gs://boot/a?generation=17", []byte("17"))
}

func TestHeadersStayWithTheirHost(t *testing.T) {
	f := setup(t)
	echo := func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		fmt.Fprint(w, "<", r.Header.Get("Authorization"), r.Header.Get("Private-Token"), ">")
	}
	f.Hook("/echo", echo)
	f.Hook("/to", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, r.URL.Query().Get("url"), http.StatusFound)
	})
	// S3 is the same address with another port, to which Go itself would send all of them.
	for path, want := range map[string]string{
		"/echo":                     "<ab>",
		"/to?url=/echo":             "<ab>",
		"/to?url=" + f.S3 + "/echo": "<>",
		"/to?url=" + f.S3 + "/to?url=" + f.Origin + "/echo": "<>",
	} {
		header := http.Header{"Authorization": {"a"}, "Private-Token": {"b"}}
		sum := fmt.Sprintf("%x", sha256.Sum256([]byte(want)))
		if got, err := f.get(Request{Source: f.Origin + path, Header: header, SHA256: sum}); err != nil {
			t.Errorf("%s: got %q and %v, want %s", path, got, err, want)
		}
	}
}
