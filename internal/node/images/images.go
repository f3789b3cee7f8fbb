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

// Pull pulls an image. It retries, since the runtime may still be starting, unless the registry has said no.
func (p Puller) Pull(ctx context.Context, image, username, password string) error {
	return retry.Do(ctx, time.Minute, func() error {
		cmd, cleanUp, err := p.command(ctx, image, username, password)
		if err != nil {
			return retry.Permanent(err)
		}
		defer cleanUp()
		var stderr tail.Buffer
		cmd.Env, cmd.Stderr, cmd.WaitDelay = slices.Concat(p.Env, cmd.Env), &stderr, time.Second
		if err = cmd.Run(); err == nil || ctx.Err() != nil {
			return context.Cause(ctx)
		}
		lines := strings.Split(strings.TrimSpace(stderr.String()), "\n")
		err = errors.New(cmp.Or(lines[len(lines)-1], err.Error()))
		if slices.ContainsFunc([]string{"not found", "manifest unknown", "unauthorized", "denied", "forbidden", "authorization failed", "x509", "invalid reference"},
			func(words string) bool { return strings.Contains(strings.ToLower(err.Error()), words) }) {
			return retry.Permanent(err)
		}
		return retry.Transient(err)
	})
}

func (p Puller) command(ctx context.Context, image, username, password string) (cmd *exec.Cmd, cleanUp func(), err error) {
	client := "docker"
	if _, err := p.Find("crictl"); !p.Docker {
		if client = "crictl"; err != nil {
			client = "ctr"
		}
	}
	program, err := p.Find(client)
	if err != nil {
		return nil, nil, err
	}
	cmd, cleanUp = exec.CommandContext(ctx, program, "pull", image), func() {}
	switch {
	case client == "ctr":
		cmd.Args = []string{program, "-n", "k8s.io", "images", "pull", "--hosts-dir", "/etc/containerd/certs.d"}
		if username != "" {
			cmd.Args = append(cmd.Args, "--user", username)
			cleanUp, err = typeAtPrompt(cmd, password)
		}
		cmd.Args = append(cmd.Args, qualify(image))
	case username == "":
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
	config := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}}}`, registry, base64.StdEncoding.EncodeToString([]byte(credentials)))
	return func() { _ = os.RemoveAll(dir) }, os.WriteFile(dir+"/config.json", config, 0o600)
}

// typeAtPrompt gives ctr a terminal with the password typed ahead, its only way in but the command line.
func typeAtPrompt(cmd *exec.Cmd, password string) (func(), error) {
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	fd := int(keyboard.Fd())
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	var terminal *os.File
	if err = errors.Join(err, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0)); err == nil {
		terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	}
	if err == nil {
		_, err = keyboard.WriteString(password + "\n")
	}
	cleanUp := func() { _, _ = terminal.Close(), keyboard.Close() }
	if cmd.Stdin = terminal; err != nil {
		cleanUp()
	}
	return cleanUp, err
}
