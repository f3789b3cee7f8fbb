package git

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/actions"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// Request says what to check out, and how to reach it.
type Request struct {
	Source uri.Git
	Header http.Header
	// Transport, if set, has the proxy, the hosts and the CAs that git is to use.
	Transport *transport.Transport
	// Stall is how long a server may send nothing.
	Stall time.Duration
	// OnlyThisURL keeps git from following a redirect, and from fetching a submodule.
	OnlyThisURL bool
}

// refusedOtherURL is what git says where OnlyThisURL has stopped it.
var refusedOtherURL = regexp.MustCompile(`transport '\w+' not allowed|returned error: 30\d`)

// Checkout makes one attempt in a directory of the caller's, and returns where the source's path is in that.
func Checkout(ctx context.Context, req Request, dir string) (string, error) {
	if _, err := exec.LookPath("git"); err != nil {
		return "", bootstrap.Failf(bootstrap.DownloadFailed, "git is not installed").WithHint("Install git in the image.")
	}
	helper, err := findHelper()
	if err != nil {
		return "", err
	}
	tree := filepath.Join(dir, "tree")
	if err := os.RemoveAll(tree); err != nil {
		return "", err
	}
	env, err := environment(req, dir)
	if err != nil {
		return "", err
	}
	var stderr tail.Buffer
	args := []string{HelperCommand, withoutPassword(req.Source), tree}
	err = actions.Command{Path: helper, Args: args, Env: env, Stderr: &stderr, KillAtOnce: true}.Run(ctx)
	if err != nil && ctx.Err() == nil {
		err = classify(stderr.String())
		if req.OnlyThisURL && refusedOtherURL.MatchString(stderr.String()) {
			err = bootstrap.Failf(bootstrap.Untrusted, "it redirects or has a submodule: %w", err).
				WithHint("Under a policy with sources, give the URL that it redirects to, and each submodule an entry of its own.")
		}
	}
	if err != nil {
		return "", err
	}
	return within(tree, req.Source.Path)
}

// findHelper returns this program if it is nodeboot, and else the one that is installed.
func findHelper() (string, error) {
	build, known := debug.ReadBuildInfo()
	if known && strings.HasSuffix(build.Path, "/nodeboot/cmd/nodeboot") {
		return os.Executable()
	}
	return exec.LookPath("nodeboot")
}

// withoutPassword returns the source for a command line, which ps shows.
func withoutPassword(source uri.Git) string {
	u := *source.Repository
	if u.Scheme != "ssh" {
		u.User = nil
	}
	if source.Ref != "" {
		u.RawQuery = url.Values{"ref": {source.Ref}}.Encode()
	}
	return uri.GitPrefix + u.String()
}

// environment may write a file into dir.
func environment(req Request, dir string) ([]string, error) {
	repository := req.Source.Repository
	settings := []string{"http.lowSpeedLimit=1", fmt.Sprintf("http.lowSpeedTime=%.0f", req.Stall.Seconds())}
	settings = append(settings, headerSettings(repository, req.Header)...)
	env := append(actions.BaseEnv(), "LC_ALL=C", "GIT_TERMINAL_PROMPT=0")
	if req.OnlyThisURL {
		// "user" allows a protocol only for a URL of the command line. GIT_ALLOW_PROTOCOL would override it.
		env = slices.DeleteFunc(env, func(variable string) bool { return strings.HasPrefix(variable, "GIT_ALLOW_PROTOCOL=") })
		settings = append(settings, "protocol.allow=never", "protocol."+repository.Scheme+".allow=user")
		settings = append(settings, "http.followRedirects=false")
	} else {
		env = append(env, "GIT_ALLOW_PROTOCOL=https:ssh:"+repository.Scheme)
	}
	if t := req.Transport; t != nil {
		env = append(env, t.ProxyEnv()...)
		if ip := t.AddressOf(repository.Hostname()); ip != "" {
			port := cmp.Or(repository.Port(), map[string]string{"https": "443", "http": "80"}[repository.Scheme])
			settings = append(settings, "http.curloptResolve="+repository.Hostname()+":"+port+":"+ip)
		}
		if bundle := t.Bundle(); bundle != nil {
			path := filepath.Join(dir, "ca.pem")
			if err := os.WriteFile(path, bundle, 0o600); err != nil {
				return nil, err
			}
			env = append(env, "GIT_SSL_CAINFO="+path)
		}
	}
	// This is how git hands "-c" on to its children. Unlike GIT_CONFIG_COUNT, every release reads it.
	for i, setting := range settings {
		settings[i] = "'" + strings.ReplaceAll(setting, "'", `'\''`) + "'"
	}
	return append(env, "GIT_CONFIG_PARAMETERS="+strings.Join(settings, " ")), nil
}

// headerSettings are for the repository's host alone, since a submodule may be on another.
func headerSettings(repository *url.URL, header http.Header) []string {
	request := http.Request{Header: http.Header{}}
	if password, _ := repository.User.Password(); repository.User != nil {
		request.SetBasicAuth(repository.User.Username(), password)
	}
	maps.Copy(request.Header, header)
	scope := "http." + repository.Scheme + "://" + repository.Host + "/."
	var settings []string
	for name := range request.Header {
		settings = append(settings, scope+"extraHeader="+name+": "+request.Header.Get(name))
	}
	if len(settings) > 0 {
		settings = append(settings, scope+"followRedirects=false") // git would send the headers on
	}
	return settings
}

// classify goes by the words of git, which has one exit code for all.
func classify(stderr string) error {
	var lines []string
	for line := range strings.Lines(stderr) {
		for _, mark := range []string{"fatal: ", "error: ", "ssh: "} {
			if _, said, found := strings.Cut(line, mark); found {
				lines = append(lines, strings.TrimSpace(said))
				break
			}
		}
	}
	err := fmt.Errorf("git: %s", cmp.Or(strings.Join(lines, "; "), strings.TrimSpace(stderr)))
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(stderr, phrase) })
	}
	isMissing := says("not found", "does not appear to be a git", "did not match any", "not a tree", "unable to read tree")
	switch {
	case says("No space left"):
		return fmt.Errorf("%w: %w", err, syscall.ENOSPC)
	case says("Authentication failed", "could not read Username", "error: 401", "error: 403", "Permission denied"):
		return &bootstrap.Failure{Reason: bootstrap.DownloadDenied, Err: err}
	case isMissing && !says("submodule", "filter"): // those are no reason to forgive an include
		return notFound{err}
	case says("resolve host", "connect to", "timed out", "Connection re", "error: 5", "error: 429", "too slow",
		"early EOF", "RPC failed", "Empty reply"):
		return retry.Transient(err)
	}
	return err
}

type notFound struct{ error }

func (notFound) Is(target error) bool { return target == fs.ErrNotExist }

// within returns a path in the work tree, which no link of the repository may lead out of.
func within(tree, name string) (string, error) {
	root, err := os.OpenRoot(tree)
	if err != nil {
		return "", err
	}
	defer root.Close()
	_, err = root.Stat(name)
	if errors.Is(err, fs.ErrNotExist) {
		return "", notFound{fmt.Errorf("the repository has no %s", name)}
	}
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(filepath.Join(tree, name))
}
