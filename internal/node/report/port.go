package report

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/systemd"
)

// openPort has "nodeboot listen" hold a port open, in a process that outlives ours.
type openPort struct {
	port string
	root layout.Root
}

func (p openPort) Send(ctx context.Context, status bootstrap.Status) error {
	if status.State != bootstrap.Ready || p.probe(ctx) == nil {
		return ErrNotSent
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	argv := []string{self, "listen", p.port, "--root", string(p.root)}
	if systemd.Running() && !p.root.Confined() {
		err = systemd.With(ctx, func(m *systemd.Manager) error {
			return m.Keep(ctx, "nodeboot-port-"+p.port+".service", "Say on port "+p.port+" that this node is ready", argv)
		})
	} else {
		listener := &exec.Cmd{Path: self, Args: argv, Dir: "/", SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
		err = listener.Start()
	}
	if err != nil {
		return err
	}
	return retry.Permanent(retry.Poll(ctx, func() error { return p.probe(ctx) }))
}

// Reach succeeds if the port is open already, or could be.
func (p openPort) Reach(ctx context.Context) error {
	if p.probe(ctx) == nil {
		return nil
	}
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	port, _ := strconv.Atoi(p.port)
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Port: port}) // to listen would say "ready"
	if err != nil {
		err = bootstrap.Failf(bootstrap.HostSetupFailed, "cannot bind it: %w", err).
			WithHint("Choose a port that nothing else has bound. One below 1024 needs root.")
	}
	return errors.Join(err, syscall.Close(socket))
}

func (p openPort) probe(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", "127.0.0.1:"+p.port)
	if err != nil {
		return err
	}
	return conn.Close()
}

// Listen accepts connections on a port until ctx ends. It never resets one:
// Cloud Pipeline's controller connects the same socket twice.
func Listen(ctx context.Context, port string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", ":"+port)
	if err != nil {
		return fmt.Errorf("port %s: %w", port, err)
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	slots := make(chan struct{}, 256)
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			_ = retry.Sleep(ctx, 100*time.Millisecond)
			continue
		}
		select {
		case slots <- struct{}{}:
			go func() {
				defer func() { <-slots }()
				defer conn.Close()
				_ = conn.SetDeadline(time.Now().Add(time.Minute))
				_, _ = io.Copy(io.Discard, conn)
			}()
		default:
			_ = conn.Close()
		}
	}
	return nil
}
