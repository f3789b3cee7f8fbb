package fetch

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/testing/world"
)

type fixture struct {
	*world.World
	t      *testing.T
	client *Client
}

func setup(t *testing.T) fixture {
	t.Helper()
	w, err := world.Start(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	t.Setenv("SSL_CERT_FILE", w.CAFile)
	w.Put("a", []byte("content"))
	carrier := transport.New()
	return fixture{w, t, New(Options{
		Transport: carrier, RetryTimeout: 5 * time.Second,
		AWS: func(context.Context) (aws.Config, error) {
			return aws.Config{
				Region: "us-east-1", BaseEndpoint: &w.S3, HTTPClient: carrier.Client(),
				Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
				Retryer:     func() aws.Retryer { return aws.NopRetryer{} },
			}, nil
		},
	})}
}

// setupForStalls gives up on a silent server soon. A busy machine can look like one, so its tests count no retries.
func setupForStalls(t *testing.T) fixture {
	f := setup(t)
	f.client.options.Stall = time.Second
	return f
}

// get checks that a failed download leaves nothing behind.
func (f fixture) get(req Request) ([]byte, error) {
	dir := f.t.TempDir()
	if err := f.client.File(f.t.Context(), req, filepath.Join(dir, "out")); err != nil {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			f.t.Errorf("a failed download left %v, want no files", left)
		}
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, "out"))
}

func (f fixture) gets(source string, want []byte) {
	f.t.Helper()
	got, err := f.get(Request{Source: source, SHA256: fmt.Sprintf("%X", sha256.Sum256(want))})
	if err != nil || !bytes.Equal(got, want) {
		f.t.Errorf("%s: got %d bytes (error %v), want the %d that were stored", source, len(got), err, len(want))
	}
}

func TestRetryTimeoutFallsBackToPatience(t *testing.T) {
	for name, tc := range map[string]struct {
		options Options
		want    time.Duration
	}{
		"neither":      {Options{}, 2 * time.Minute},
		"RetryTimeout": {Options{RetryTimeout: time.Second}, time.Second},
		"Patience":     {Options{Patience: time.Hour}, time.Hour},
		"both":         {Options{RetryTimeout: time.Second, Patience: time.Hour}, time.Second},
	} {
		if got := New(tc.options).options.RetryTimeout; got != tc.want {
			t.Errorf("%s: got %v, want %v", name, got, tc.want)
		}
	}
}

func TestAURLIsSentAsWritten(t *testing.T) {
	f := setup(t)
	f.Put("a//b.sh.gz", []byte("one"))
	f.Put("a b+c%20?.sh", []byte("two"))
	f.gets(f.Origin+"/a//b.sh.gz?z=%7e+1&archive=x&checksum=y", []byte("one"))
	f.gets("s3://boot/a b+c%20?.sh", []byte("two"))
	const want = "GET /a//b.sh.gz?z=%7e+1&archive=x&checksum=y"
	if got := f.Requests(""); len(got) != 2 || got[0] != want || !strings.HasPrefix(got[1], "GET") {
		t.Errorf("got requests %q, want %q and one more GET", got, want)
	}
}

func TestTransientErrorsAreRetried(t *testing.T) {
	f := setupForStalls(t)
	for _, fault := range []string{"408", "429", "503", "reset", "cut", "stall", "hang"} {
		f.Hook("/a", world.Faults(fault))
		f.Hook("/boot/a", world.Faults(fault))
		f.gets(f.Origin+"/a", []byte("content"))
		f.gets("s3://boot/a", []byte("content"))
	}
}

func TestASlowBodyIsNoStall(t *testing.T) {
	f := setupForStalls(t)
	f.Hook("/a", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for range 15 {
			_, _ = io.WriteString(w, "x")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	f.gets(f.Origin+"/a", bytes.Repeat([]byte("x"), 15))
}

func TestPermanentErrorsFailAtOnce(t *testing.T) {
	f := setup(t)
	f.Hook("/denied", world.Always("403"))
	f.Hook("/downgrade", func(w http.ResponseWriter, r *http.Request, _ http.Handler) {
		http.Redirect(w, r, f.S3+"/boot/a", http.StatusFound)
	})
	for _, tc := range []struct {
		Request
		reason bootstrap.Reason
		words  string
	}{
		{
			Request{Source: f.Origin + "/none?sig=CANARY"},
			bootstrap.DownloadNotFound, "/none?REDACTED: HTTP 404 Not Found",
		},
		{Request{Source: f.Origin + "/denied"}, bootstrap.DownloadDenied, "s3://"},
		{Request{Source: f.Origin + "/a", SHA256: "00"}, bootstrap.ChecksumMismatch, "its sha256 is ed7002b4"},
		{Request{Source: f.Origin + "/downgrade"}, bootstrap.DownloadFailed, "redirects to plain http"},
		{Request{Source: "s3://nonesuch/a"}, bootstrap.DownloadNotFound, "NoSuchBucket"},
	} {
		before := len(f.Requests(""))
		_, err := f.get(tc.Request)
		failure := bootstrap.AsFailure(err, "")
		if failure.Reason != tc.reason {
			t.Errorf("%s: got reason %s, want %s", tc.Source, failure.Reason, tc.reason)
		}
		if got := fmt.Sprint(err, failure.Hint); !strings.Contains(got, tc.words) {
			t.Errorf("%s: got %q, want it to contain %q", tc.Source, got, tc.words)
		}
		if got := f.Requests("")[before:]; len(got) != 1 {
			t.Errorf("%s: got requests %q, want one", tc.Source, got)
		}
	}
	if _, err := f.get(Request{Source: f.S3 + "/boot/a"}); !strings.Contains(fmt.Sprint(err), "needs a sha256") {
		t.Errorf("plain http: got %v, want an error that asks for a sha256", err)
	}
}

func TestTheCertificateDirectoriesAreTheSecondResort(t *testing.T) {
	f := setup(t)
	t.Setenv("SSL_CERT_FILE", os.DevNull)
	t.Setenv("SSL_CERT_DIR", filepath.Dir(f.CAFile))
	f.gets(f.Origin+"/a", []byte("content"))
	otherName := strings.Replace(f.Origin, "127.0.0.1", "localhost", 1)
	if _, err := f.get(Request{Source: otherName + "/a"}); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("a certificate for another name: got %v, want a certificate error", err)
	}
}

func TestABucketInAnotherRegion(t *testing.T) {
	for name, refuse := range map[string]func(http.ResponseWriter){
		"301": func(w http.ResponseWriter) {
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
			w.WriteHeader(http.StatusMovedPermanently)
		},
		"400": func(w http.ResponseWriter) {
			const body = "<Error><Code>AuthorizationHeaderMalformed</Code>" +
				"<Message>the region 'us-east-1' is wrong; expecting 'eu-west-3'</Message></Error>"
			http.Error(w, body, http.StatusBadRequest)
		},
	} {
		f := setup(t)
		f.Hook("/boot/a", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if strings.Contains(r.Header.Get("Authorization"), "/eu-west-3/s3/") {
				next.ServeHTTP(w, r)
			} else {
				refuse(w)
			}
		})
		f.gets("s3://boot/a", []byte("content"))
		f.gets("s3://boot/a", []byte("content"))
		if got := f.Requests(""); len(got) != 3 {
			t.Errorf("%s: got requests %q, want 3", name, got)
		}
	}
}

func TestAWrongClockIsCorrectedAndThenForgotten(t *testing.T) {
	f := setup(t)
	for _, skew := range []time.Duration{20 * time.Minute, 0} {
		f.Hook("/boot/a", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			now := time.Now().Add(skew).UTC()
			w.Header().Set("Date", now.Format(http.TimeFormat))
			signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
			if now.Sub(signed).Abs() > 5*time.Minute {
				http.Error(w, "<Error><Code>RequestTimeTooSkewed</Code></Error>", http.StatusForbidden)
				return
			}
			r.Header.Del("X-Amz-Date")
			next.ServeHTTP(w, r)
		})
		f.gets("s3://boot/a", []byte("content"))
	}
}

func TestADocumentIsFetchedOnlyIfItChanged(t *testing.T) {
	f := setup(t)
	for _, source := range []string{f.Origin + "/a", "s3://boot/a"} {
		known, _ := f.client.Document(t.Context(), Request{Source: source}, 7, Document{})
		known.Body = []byte("cached")
		got, err := f.client.Document(t.Context(), Request{Source: source}, 7, known)
		if err != nil || string(got.Body) != "cached" {
			t.Errorf("%s: got %q (error %v), want the cached body", source, got.Body, err)
		}
		_, err = f.client.Document(t.Context(), Request{Source: source}, 6, Document{})
		if !strings.Contains(fmt.Sprint(err), "limit") {
			t.Errorf("%s: got %v, want an error about the limit", source, err)
		}
	}
}

func large(seed byte) []byte {
	content := make([]byte, 9<<20+123)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func TestALargeFileComesInRangesThatResumeAfterACut(t *testing.T) {
	f := setupForStalls(t)
	content := large(1)
	f.Put("big", content)
	for source, path := range map[string]string{f.Origin + "/big": "/big", "s3://boot/big": "/boot/big"} {
		faults := world.Faults("stall", "cut", "503", "cut")
		var inRanges, startedOver atomic.Bool
		f.Hook(path, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Header.Get("Range") != "" {
				inRanges.Store(true)
			} else if inRanges.Load() {
				startedOver.Store(true)
			}
			faults(w, r, next)
		})
		f.gets(source, content)
		if !inRanges.Load() || startedOver.Load() {
			t.Errorf("%s: got ranges=%t and a new start=%t, want only ranges", source, inRanges.Load(), startedOver.Load())
		}
		if got := f.Requests("GET " + path); len(got) < connections+3 {
			t.Errorf("%s: got requests %q, want at least %d", source, got, connections+3)
		}
	}
}

func TestTwoVersionsAreNeverMixed(t *testing.T) {
	f := setup(t)
	f.Put("big", large(1))
	var requests atomic.Int64
	f.Hook("/big", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if requests.Add(1) == 3 {
			f.Put("big", large(2))
		}
		r.Header.Del("If-Match") // not every server honours it
		next.ServeHTTP(w, r)
	})
	if got, err := f.get(Request{Source: f.Origin + "/big"}); err != nil || !bytes.Equal(got, large(2)) {
		t.Errorf("got %d bytes (error %v), want exactly the second version", len(got), err)
	}
}
