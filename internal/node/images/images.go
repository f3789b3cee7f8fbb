// Package images pulls container images with the runtime's own client. No
// password goes on a command line, where ps would show it, or onto a disk.
package images

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/node/program"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/tail"
)

// Puller pulls into one runtime.
type Puller struct {
	program.Runner
	Docker bool
	// Env is the client's environment. ctr fetches by itself, so it needs the proxy.
	Env []string
}

// permanentErrors are the phrases in a client's error after which a retry cannot help.
var permanentErrors = []string{
	"not found", "manifest unknown", "unauthorized", "denied", "forbidden",
	"authorization failed", "x509", "invalid reference",
}

// Pull pulls an image. It retries, since the runtime may still be starting, unless the registry rejects the pull.
func (p Puller) Pull(ctx context.Context, image, username, password string) error {
	return retry.Do(ctx, time.Minute, func() error {
		cmd, cleanUp, err := p.command(ctx, image, username, password)
		if err != nil {
			return retry.Permanent(err)
		}
		defer cleanUp()
		var stderr tail.Buffer
		cmd.Env = slices.Concat(p.Env, cmd.Env)
		cmd.Stderr = &stderr
		cmd.WaitDelay = time.Second
		err = cmd.Run()
		if err == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return pullError(err, stderr.String())
	})
}

// pullError describes a failed pull by the last line of the client's stderr, and marks it as transient or permanent.
func pullError(runErr error, stderr string) error {
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	message := cmp.Or(lines[len(lines)-1], runErr.Error())
	for _, phrase := range permanentErrors {
		if strings.Contains(strings.ToLower(message), phrase) {
			return retry.Permanent(errors.New(message))
		}
	}
	return retry.Transient(errors.New(message))
}

// client returns the name of the program that pulls.
func (p Puller) client() string {
	if p.Docker {
		return "docker"
	}
	if _, err := p.Find("crictl"); err == nil {
		return "crictl"
	}
	return "ctr"
}

func (p Puller) command(
	ctx context.Context, image, username, password string,
) (cmd *exec.Cmd, cleanUp func(), err error) {
	client := p.client()
	program, err := p.Find(client)
	if err != nil {
		return nil, nil, err
	}
	cmd = exec.CommandContext(ctx, program, "pull", image)
	cleanUp = func() {}
	switch {
	case client == "ctr":
		cmd.Args = []string{program, "-n", "k8s.io", "images", "pull", "--hosts-dir", "/etc/containerd/certs.d"}
		if username != "" {
			cmd.Args = append(cmd.Args, "--user", username)
			cleanUp, err = typeAtPrompt(cmd, password)
		}
		cmd.Args = append(cmd.Args, qualify(image))
	case username == "": // an anonymous pull
	case client == "crictl":
		cmd.Env = []string{"CRICTL_CREDS=" + username + ":" + password}
	default:
		cleanUp, err = p.dockerLogin(cmd, image, username+":"+password)
	}
	return cmd, cleanUp, err
}

// qualify writes out the registry and the tag that Docker would assume.
func qualify(image string) string {
	if first, _, hasPath := strings.Cut(image, "/"); !hasPath {
		image = "docker.io/library/" + image
	} else if !strings.ContainsAny(first, ".:") && first != "localhost" {
		image = "docker.io/" + image
	}
	if !strings.ContainsAny(path.Base(image), ":@") {
		image += ":latest"
	}
	return image
}

// dockerLogin gives the client a config of its own in /run, which is memory.
func (p Puller) dockerLogin(cmd *exec.Cmd, image, credentials string) (func(), error) {
	dir, err := os.MkdirTemp(p.Root.Path(layout.RunDir), "docker-")
	if err != nil {
		return nil, err
	}
	registry, _, _ := strings.Cut(qualify(image), "/")
	if registry == "docker.io" {
		registry = "https://index.docker.io/v1/"
	}
	cmd.Env = []string{"DOCKER_CONFIG=" + dir}
	auth := base64.StdEncoding.EncodeToString([]byte(credentials))
	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, registry, auth)
	cleanUp := func() { _ = os.RemoveAll(dir) }
	if err := os.WriteFile(dir+"/config.json", config, 0o600); err != nil {
		cleanUp()
		return nil, err
	}
	return cleanUp, nil
}

// typeAtPrompt gives ctr a terminal with the password typed ahead. ctr takes it only there or on the command line.
func typeAtPrompt(cmd *exec.Cmd, password string) (func(), error) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	terminal, err := openTerminal(keyboard)
	if err != nil {
		_ = keyboard.Close()
		return nil, err
	}
	cleanUp := func() {
		_ = terminal.Close()
		_ = keyboard.Close()
	}
	if _, err := keyboard.WriteString(password + "\n"); err != nil {
		cleanUp()
		return nil, err
	}
	cmd.Stdin = terminal
	return cleanUp, nil
}

// openTerminal unlocks and opens the other end of a pseudo-terminal.
func openTerminal(ptmx *os.File) (*os.File, error) {
	fd := int(ptmx.Fd())
	number, numberErr := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	unlockErr := unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)
	if err := errors.Join(numberErr, unlockErr); err != nil {
		return nil, err
	}
	return os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
}
