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
		Transport: carrier, Patience: 5 * time.Second, Stall: time.Second,
		AWS: func(context.Context) (aws.Config, error) {
			return aws.Config{
				Region: "us-east-1", BaseEndpoint: &w.S3, HTTPClient: carrier.Client(),
				Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
				Retryer:     func() aws.Retryer { return aws.NopRetryer{} },
			}, nil
		},
	})}
}

// get checks that a failed download leaves nothing behind.
func (f fixture) get(req Request) ([]byte, error) {
	dir := f.t.TempDir()
	if err := f.client.File(f.t.Context(), req, filepath.Join(dir, "out")); err != nil {
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			f.t.Errorf("left %v", left)
		}
		return nil, err
	}
	return os.ReadFile(filepath.Join(dir, "out"))
}

func (f fixture) gets(source string, want []byte) {
	f.t.Helper()
	if got, err := f.get(Request{Source: source, SHA256: fmt.Sprintf("%X", sha256.Sum256(want))}); err != nil || !bytes.Equal(got, want) {
		f.t.Errorf("%s: %d bytes, %v", source, len(got), err)
	}
}

func TestAURLIsSentAsWritten(t *testing.T) {
	f := setup(t)
	f.Put("a//b.sh.gz", []byte("one"))
	f.Put("a b+c%20?.sh", []byte("two"))
	f.gets(f.Origin+"/a//b.sh.gz?z=%7e+1&archive=x&checksum=y", []byte("one"))
	f.gets("s3://boot/a b+c%20?.sh", []byte("two"))
	if got := f.Requests(""); len(got) != 2 || got[0] != "GET /a//b.sh.gz?z=%7e+1&archive=x&checksum=y" || !strings.HasPrefix(got[1], "GET") {
		t.Errorf("%q", got)
	}
}

func TestPassingFaultsAreRetried(t *testing.T) {
	f := setup(t)
	for _, fault := range []string{"408", "429", "503", "reset", "cut", "stall", "hang"} {
		f.Hook("/a", world.Faults(fault))
		f.Hook("/boot/a", world.Faults(fault))
		f.gets(f.Origin+"/a", []byte("content"))
		f.gets("s3://boot/a", []byte("content"))
	}
}

func TestASlowBodyIsNoStall(t *testing.T) {
	f := setup(t)
	f.Hook("/a", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		for range 15 {
			_, _ = io.WriteString(w, "x")
			_ = http.NewResponseController(w).Flush()
			time.Sleep(100 * time.Millisecond)
		}
	})
	f.gets(f.Origin+"/a", bytes.Repeat([]byte("x"), 15))
}

func TestFinalFaultsFailAtOnce(t *testing.T) {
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
		{Request{Source: f.Origin + "/none?sig=CANARY"}, bootstrap.DownloadNotFound, "/none?REDACTED: HTTP 404 Not Found"},
		{Request{Source: f.Origin + "/denied"}, bootstrap.DownloadDenied, "s3://"},
		{Request{Source: f.Origin + "/a", SHA256: "00"}, bootstrap.ChecksumMismatch, "its sha256 is ed7002b4"},
		{Request{Source: f.Origin + "/downgrade"}, bootstrap.DownloadFailed, "redirects to plain http"},
		{Request{Source: "s3://nonesuch/a"}, bootstrap.DownloadNotFound, "NoSuchBucket"},
	} {
		before := len(f.Requests(""))
		_, err := f.get(tc.Request)
		failure := bootstrap.AsFailure(err, "")
		if failure.Reason != tc.reason || !strings.Contains(fmt.Sprint(err, failure.Hint), tc.words) || len(f.Requests("")) != before+1 {
			t.Errorf("%s: %s: %v after %v", tc.Source, failure.Reason, err, f.Requests("")[before:])
		}
	}
	if _, err := f.get(Request{Source: f.S3 + "/boot/a"}); !strings.Contains(fmt.Sprint(err), "needs a sha256") {
		t.Errorf("plain http: %v", err)
	}
}

func TestTheCertificateDirectoriesAreTheSecondResort(t *testing.T) {
	f := setup(t)
	t.Setenv("SSL_CERT_FILE", os.DevNull)
	t.Setenv("SSL_CERT_DIR", filepath.Dir(f.CAFile))
	f.gets(f.Origin+"/a", []byte("content"))
	if _, err := f.get(Request{Source: strings.Replace(f.Origin, "127.0.0.1", "localhost", 1) + "/a"}); !strings.Contains(fmt.Sprint(err), "certificate") {
		t.Errorf("a certificate for another name: %v", err)
	}
}

func TestABucketInAnotherRegion(t *testing.T) {
	for name, refuse := range map[string]func(http.ResponseWriter){
		"301": func(w http.ResponseWriter) {
			w.Header().Set("X-Amz-Bucket-Region", "eu-west-3")
			w.WriteHeader(http.StatusMovedPermanently)
		},
		"400": func(w http.ResponseWriter) {
			http.Error(w, "<Error><Code>AuthorizationHeaderMalformed</Code><Message>the region 'us-east-1' is wrong; expecting 'eu-west-3'</Message></Error>", http.StatusBadRequest)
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
		if f.gets("s3://boot/a", []byte("content")); len(f.Requests("")) != 3 {
			t.Errorf("%s: %v", name, f.Requests(""))
		}
	}
}

func TestAWrongClockIsCorrectedAndThenForgotten(t *testing.T) {
	f := setup(t)
	for _, skew := range []time.Duration{20 * time.Minute, 0} {
		f.Hook("/boot/a", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			now := time.Now().Add(skew).UTC()
			w.Header().Set("Date", now.Format(http.TimeFormat))
			if signed, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date")); now.Sub(signed).Abs() > 5*time.Minute {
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
		if got, err := f.client.Document(t.Context(), Request{Source: source}, 7, known); err != nil || string(got.Body) != "cached" {
			t.Errorf("%s: %q, %v", source, got.Body, err)
		}
		if _, err := f.client.Document(t.Context(), Request{Source: source}, 6, Document{}); !strings.Contains(fmt.Sprint(err), "limit") {
			t.Errorf("%s: %v", source, err)
		}
	}
}

func large(seed byte) []byte {
	content := make([]byte, 9<<20+123)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(content)
	return content
}

func TestALargeFileComesInRangesThatResumeAfterACut(t *testing.T) {
	f, content := setup(t), large(1)
	f.Put("big", content)
	for source, path := range map[string]string{f.Origin + "/big": "/big", "s3://boot/big": "/boot/big"} {
		faults := world.Faults("stall", "cut", "503", "cut")
		var whole atomic.Int64
		f.Hook(path, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			if r.Header.Get("Range") == "" {
				whole.Add(1)
			}
			faults(w, r, next)
		})
		if f.gets(source, content); whole.Load() != 1 || len(f.Requests("GET "+path)) < connections+3 {
			t.Errorf("%s: started %d times, with %v", source, whole.Load(), f.Requests(path))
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
		r.Header.Del("If-Match") // not every server heeds it
		next.ServeHTTP(w, r)
	})
	if got, err := f.get(Request{Source: f.Origin + "/big"}); err != nil || !bytes.Equal(got, large(2)) {
		t.Errorf("%d bytes, %v", len(got), err)
	}
}
