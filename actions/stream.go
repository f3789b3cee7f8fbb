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

// Output may trail its script, as it does through "exec > >(tee log)".
const (
	// settleTime is how long the processes that a script has left must be idle to count as daemons.
	settleTime = 50 * time.Millisecond
	// maxTrailTime bounds the wait for those that stay busy.
	maxTrailTime = 2 * time.Second
)

// stream carries one output of a script. It is a pipe even where a file would
// do, because "echo >/dev/stdout" truncates a file.
type stream struct {
	source, sink *os.File
	to           io.Writer
	// ended is closed when the copying has stopped, and err then says why.
	ended chan struct{}
	err   error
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
	return &stream{source: source, sink: sink, to: ignoreErrors{to}, ended: make(chan struct{})}, nil
}

// start copies until the last writer is gone.
func (s *stream) start() {
	_ = s.sink.Close()
	go func() {
		_, s.err = io.Copy(s.to, s.source)
		close(s.ended)
	}()
}

// awaitOutput returns when the streams have ended, or when only daemons hold them.
// Time alone cannot tell: on a busy machine, a tee may wait long for the processor.
func awaitOutput(group int, streams ...*stream) {
	const looksToSettle = 2 // one look can miss data that moves between two processes
	look := time.NewTicker(settleTime / looksToSettle)
	defer look.Stop()
	limit := time.Now().Add(maxTrailTime)
	idleLooks := 0
	for len(streams) > 0 && idleLooks < looksToSettle && time.Now().Before(limit) {
		select {
		case <-streams[0].ended:
			streams = streams[1:]
		case <-look.C:
			idleLooks++
			if groupBusy(group) {
				idleLooks = 0
			}
		}
	}
}

// finish stops the copying. If a daemon still holds the pipe, it takes what is in it and hands it to a drain.
func (s *stream) finish() {
	_ = s.source.SetReadDeadline(time.Now())
	<-s.ended
	if !errors.Is(s.err, os.ErrDeadlineExceeded) {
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
