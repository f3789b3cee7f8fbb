package pcluster

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/node/disk"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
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
	env := actions.BaseEnv()
	calls := maps.Clone(e.first)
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
		_ = redacted.Close()
		if err != nil {
			return e.runFailure(i+1, script, err, end.String())
		}
	}
	return nil
}

// privateDir makes a directory for the scripts. /tmp is the last resort: hardened images mount it noexec.
func (e *Executor) privateDir() (dir string, err error) {
	parents := []string{e.Root.Path("/var/lib"), cmp.Or(os.Getenv("HOME"), os.TempDir()), os.TempDir()}
	if chosen := os.Getenv("NODEBOOT_WORK_DIR"); chosen != "" {
		_ = os.MkdirAll(chosen, 0o700) // MkdirTemp reports a failure
		parents = []string{chosen}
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
	allowed := policy.Read(disk.OS{Root: e.Root}, e.Root)
	if allowed.Damage != nil {
		return e.downloadFailure(1, scripts[0], allowed.Damage)
	}
	client := fetch.New(fetch.Options{Transport: e.transport, AWS: e.machine.AWS}).Within(allowed.Sources)
	queue := make(chan int, len(scripts))
	results := make([]chan error, len(scripts))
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
	switch schemeOf(url) {
	case "https":
	case "s3":
		// As Python's urlparse has it: the key ends at ? or #, and starts after all slashes.
		_, rest, _ := strings.Cut(url, "://")
		if end := strings.IndexAny(rest, "?#"); end >= 0 {
			rest = rest[:end]
		}
		bucket, key, _ := strings.Cut(rest, "/")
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
