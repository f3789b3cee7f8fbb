package pcluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

// maxDownloads bounds the scripts that are fetched at once.
const maxDownloads = 16

var errScheme = errors.New("only s3:// and https:// URLs are fetched")

// execute downloads all scripts, and then runs them in order.
func (e *Executor) execute(ctx context.Context, scripts []actions.Call) error {
	dir, err := e.privateDir()
	if err != nil {
		return e.downloadFailure(1, scripts[0], err)
	}
	defer os.RemoveAll(dir)
	path := func(i int) string { return filepath.Join(dir, strconv.Itoa(i+1)) }
	if err := e.downloadAll(ctx, scripts, path); err != nil {
		return err
	}
	env, calls := actions.BaseEnv(), maps.Clone(e.first)
	for i, script := range scripts {
		if e.flags.verbose {
			e.note("running %s script %d %s", e.flags.phase.Action(), i+1, redact.URL(script.URL))
		}
		var end tail.Buffer
		redacted := e.redactor.Writer(&end)
		calls[e.flags.phase] = script
		err := actions.Command{
			Path: path(i), Args: script.Args, Env: append(env, actions.LegacyEnv(calls)...),
			Stdout: e.Stdout, Stderr: io.MultiWriter(redacted, e.Stderr),
		}.Run(ctx)
		if _ = redacted.Close(); err != nil {
			return e.runFailure(i+1, script, err, end.String())
		}
	}
	return nil
}

// privateDir makes a directory for the scripts. /tmp is the last resort: hardened images mount it noexec.
func (e *Executor) privateDir() (dir string, err error) {
	parents := []string{e.Root.Path("/var/lib"), cmp.Or(os.Getenv("HOME"), os.TempDir()), os.TempDir()}
	if chosen := os.Getenv("NODEBOOT_WORK_DIR"); chosen != "" {
		parents, _ = []string{chosen}, os.MkdirAll(chosen, 0o700)
	}
	for _, parent := range parents {
		if dir, err = os.MkdirTemp(parent, ".nodeboot-"); err == nil {
			break
		}
	}
	return dir, err
}

// downloadAll fetches in parallel. Of several failures it returns that of the first script, as the original does.
func (e *Executor) downloadAll(ctx context.Context, scripts []actions.Call, path func(int) string) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client := fetch.New(fetch.Options{Transport: e.transport, AWS: e.machine.AWS})
	queue, results := make(chan int, len(scripts)), make([]chan error, len(scripts))
	for i := range scripts {
		results[i] = make(chan error, 1)
		queue <- i
	}
	close(queue)
	for range min(len(scripts), maxDownloads) {
		workers.Go(func() {
			for i := range queue {
				results[i] <- download(ctx, client, scripts[i].URL, path(i))
			}
		})
	}
	for i, result := range results {
		if err := <-result; err != nil {
			return e.downloadFailure(i+1, scripts[i], err)
		}
	}
	return nil
}

func download(ctx context.Context, client *fetch.Client, url, path string) error {
	url = strings.TrimSpace(url)
	switch _, rest, _ := strings.Cut(url, "://"); schemeOf(url) {
	case "https":
	case "s3":
		// As Python's urlparse has it: the key ends at ? or #, and starts after all slashes.
		bucket, key, _ := strings.Cut(rest[:strings.IndexAny(rest+"?", "?#")], "/")
		url = "s3://" + bucket + "/" + strings.TrimLeft(key, "/")
	default:
		return errScheme
	}
	if err := client.File(ctx, fetch.Request{Source: url, Scratch: true}, path+".download"); err != nil {
		return err
	}
	return actions.InstallFile(path+".download", path)
}

func schemeOf(url string) string {
	if scheme, _, ok := strings.Cut(strings.TrimSpace(url), "://"); ok {
		return strings.ToLower(scheme)
	}
	return ""
}

// The wording below is the original's: metric filters and people's searches depend on it.

func (e *Executor) downloadFailure(step int, script actions.Call, err error) *failure {
	start := fmt.Sprintf("Failed to download %s script %d", e.flags.phase.Action(), step)
	withURL, cause := start+" "+redact.URL(script.URL), bootstrap.AsFailure(err, bootstrap.DownloadFailed)
	f, status := &failure{step: step, stage: "downloading", cause: err}, cause.Cause.StatusCode
	switch {
	case errors.Is(err, errScheme):
		f.message, f.withoutURL = withURL+", URL must be an s3 or HTTPs.", start+", URL must be an s3 or HTTPs."
	case schemeOf(script.URL) == "s3":
		why := withoutSource(err)
		if cause.Reason == bootstrap.CredentialsUnavailable {
			why = "Unable to locate credentials"
		} else if status != 0 { // boto3 asks with HEAD first, whose reply has no code but its status
			why = fmt.Sprintf("An error occurred (%d) when calling the HeadObject operation: %s", status, http.StatusText(status))
		}
		f.message, f.withoutURL = withURL+" using aws s3, cause: "+why+".", start+" using aws s3."
		f.detail = encode(e.redactor.String(why))
	case status != 0:
		f.message, f.withoutURL = fmt.Sprintf("%s, HTTP status code %d.", withURL, status), start+" via HTTP."
		f.detail = encode(httpDetail{status, e.redactor.String(cause.Cause.StatusReason)})
	default:
		f.message, f.withoutURL = withURL+" via HTTP, cause: "+withoutSource(err)+".", start+" via HTTP."
		f.detail = encode(e.redactor.String(withoutSource(err)))
	}
	return f
}

// withoutSource takes the URL off the front of an error of package fetch, since the error file must not have it.
func withoutSource(err error) string {
	if source, rest, ok := strings.Cut(err.Error(), ": "); ok && strings.Contains(source, "://") {
		return rest
	}
	return err.Error()
}

func (e *Executor) runFailure(step int, script actions.Call, err error, stderr string) *failure {
	f := &failure{step: step, stage: "executing"}
	code := 126 // what a shell says of a script that it cannot start
	if exit, ok := errors.AsType[*actions.ExitError](err); ok {
		code = exit.Code
	} else {
		if errors.Is(err, fs.ErrNotExist) {
			code = 127
		} else if errors.Is(err, context.Canceled) {
			code = -15
		}
		f.cause, stderr = fmt.Errorf("script %d: %w", step, err), stderr+e.redactor.String(err.Error())+"\n"
	}
	start, end := fmt.Sprintf("Failed to execute %s script %d", e.flags.phase.Action(), step), fmt.Sprintf(", return code: %d.", code)
	f.message, f.withoutURL = start+" "+redact.URL(script.URL)+end, start+end
	f.detail = encode(exitDetail{code, strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(stderr)})
	return f
}
