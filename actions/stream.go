package actions

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// settleTime is how long output may trail its script, as it does through "exec > >(tee log)".
const settleTime = 50 * time.Millisecond

// stream carries one output of a script. It is a pipe even where a file would
// do, because "echo >/dev/stdout" truncates a file.
type stream struct {
	source, sink *os.File
	to           io.Writer
	ended        chan error
}

func newStream(to io.Writer) (*stream, error) {
	if to == nil {
		to = io.Discard
	}
	source, sink, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	_ = sink.Chmod(0o666) // so that /dev/stdout still opens after the script has changed user
	return &stream{source: source, sink: sink, to: ignoreErrors{to}, ended: make(chan error, 1)}, nil
}

// start copies until the last writer is gone.
func (s *stream) start() {
	_ = s.sink.Close()
	go func() {
		_, err := io.Copy(s.to, s.source)
		s.ended <- err
	}()
}

// finish waits for the end of the output until the deadline. If a daemon
// still holds the pipe then, it takes what is in it and hands it to a drain.
func (s *stream) finish(deadline time.Time) {
	_ = s.source.SetReadDeadline(deadline)
	if err := <-s.ended; !errors.Is(err, os.ErrDeadlineExceeded) {
		return
	}
	_ = s.source.SetReadDeadline(time.Time{})
	if unread, err := unix.IoctlGetInt(int(s.source.Fd()), unix.TIOCINQ); err == nil {
		_, _ = io.CopyN(s.to, s.source, int64(unread))
	}
	s.drain()
}

// drain leaves a process that reads the pipe to its end, so that the daemon
// neither blocks nor gets SIGPIPE, even after we have exited.
func (s *stream) drain() {
	for _, cat := range []string{"/bin/cat", "/usr/bin/cat"} {
		cmd := &exec.Cmd{
			Path:        cat,
			Stdin:       s.source,
			Dir:         "/",
			Env:         []string{},
			SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		}
		if cmd.Start() == nil {
			go func() { _ = cmd.Wait() }()
			return
		}
	}
	source := s.source // without cat, read it here until this process exits
	s.source = nil
	go func() {
		_, _ = io.Copy(io.Discard, source)
		_ = source.Close()
	}()
}

func (s *stream) close() {
	_ = s.source.Close()
	_ = s.sink.Close()
}

// ignoreErrors keeps a closed terminal or a full log from blocking the script.
type ignoreErrors struct{ to io.Writer }

func (w ignoreErrors) Write(p []byte) (int, error) {
	_, _ = w.to.Write(p)
	return len(p), nil
}
