package actions

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/indent"
)

// Install writes a script to path as an executable. A text script loses its BOM, its CRLFs
// and any blanks before "#!"; one with a binary payload is copied as it is.
func Install(script io.ReadSeeker, path string) error {
	text, err := isText(decoded(script))
	if err != nil {
		return err
	}
	if _, err := script.Seek(0, io.SeekStart); err != nil {
		return err
	}
	var content io.Reader = script
	if text {
		content, err = withShebangFirst(bufio.NewReader(decoded(script)))
	}
	if err != nil {
		return err
	}
	// A fork while the file is open for writing would make it "text file busy" to run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	if text {
		err = copyWithoutCRLF(file, content)
	} else {
		_, err = io.Copy(file, content)
	}
	return errors.Join(err, file.Close())
}

// InstallFile is Install for a script in a file.
func InstallFile(script, path string) error {
	file, err := os.Open(script)
	if err != nil {
		return err
	}
	defer file.Close()
	return Install(file, path)
}

// NeedsInstall reports whether a local file cannot be run where it is. One
// that can should be, since it may look for other files beside itself.
func NeedsInstall(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || unix.Access(path, unix.X_OK) != nil {
		return true
	}
	start := head(path)
	if bytes.HasPrefix(start, []byte("\x7fELF")) {
		return false
	}
	return !bytes.HasPrefix(start, []byte("#!")) || bytes.Contains(start, []byte("\r\n"))
}

// decoded drops a BOM, and turns the UTF-16 that PowerShell writes into UTF-8.
func decoded(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// withShebangFirst undoes what a template does to a script: blank lines before its "#!", and an indent.
func withShebangFirst(script *bufio.Reader) (io.Reader, error) {
	start, _ := script.Peek(script.Size()) // a shorter script is no error
	trimmed := bytes.TrimLeft(start, " \t\r\n")
	if len(trimmed) == len(start) || !bytes.HasPrefix(trimmed, []byte("#!")) {
		return script, nil
	}
	whole, err := io.ReadAll(script)
	text, _ := indent.Remove(string(whole))
	return strings.NewReader(strings.TrimLeft(text, " \t\r\n")), err
}

// isText reports whether r is free of the control characters that no text has.
func isText(r io.Reader) (bool, error) {
	buffer := make([]byte, 8<<10)
	for {
		n, err := r.Read(buffer)
		for _, b := range buffer[:n] {
			if b < '\a' || b > '\r' && b < ' ' && b != '\x1b' && b != '\x1a' {
				return false, nil
			}
		}
		if errors.Is(err, io.EOF) {
			return true, nil
		}
		if err != nil {
			return false, err
		}
	}
}

func copyWithoutCRLF(to io.Writer, from io.Reader) error {
	in := bufio.NewReader(from)
	out := bufio.NewWriter(to)
	for {
		b, err := in.ReadByte()
		if errors.Is(err, io.EOF) {
			return out.Flush()
		}
		if err != nil {
			return err
		}
		if b == '\r' {
			if next, _ := in.Peek(1); len(next) == 0 || next[0] == '\n' {
				continue
			}
		}
		_ = out.WriteByte(b) // Flush reports it
	}
}

// head returns the start of a file, or nothing.
func head(path string) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	start, _ := io.ReadAll(io.LimitReader(file, 64<<10))
	return start
}

func firstLine(path string) []byte {
	line, _, _ := bytes.Cut(head(path), []byte("\n"))
	return line[:min(len(line), 256)]
}

// isShellText applies the shells' own test to a file that the kernel would not run.
func isShellText(path string) bool {
	return !bytes.Contains(firstLine(path), []byte{0})
}

func shell() string {
	for _, bash := range []string{"/bin/bash", "/usr/bin/bash"} {
		if _, err := os.Stat(bash); err == nil {
			return bash
		}
	}
	return "/bin/sh"
}

// startFailure says why a program could not start, which the kernel's error alone hides.
func startFailure(path string, err error) error {
	if cause, ok := errors.AsType[*fs.PathError](err); ok {
		err = cause.Err
	}
	failure := bootstrap.Failf(bootstrap.ScriptFailed, "could not start: %w", err)
	interpreter, hasShebang := bytes.CutPrefix(firstLine(path), []byte("#!"))
	switch {
	case errors.Is(err, fs.ErrPermission) && isOnNoexecMount(path):
		return bootstrap.Failf(bootstrap.ScriptFailed, "could not start: %s is on a filesystem mounted noexec", path).
			WithHint("Set NODEBOOT_WORK_DIR to a directory from which programs may run.")
	case hasShebang && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)):
		interpreter = bytes.TrimSpace(interpreter)
		return bootstrap.Failf(bootstrap.ScriptFailed, "could not start its interpreter %q: %w", interpreter, err).
			WithHint("Install that interpreter in the image, or fix the script's first line.")
	case errors.Is(err, syscall.ENOEXEC):
		failure.Hint = "It is neither a script nor a program for this machine's processor."
	case errors.Is(err, syscall.E2BIG):
		failure.Hint = "Its arguments or its environment are too large."
	}
	return failure
}

func isOnNoexecMount(path string) bool {
	var mount unix.Statfs_t
	return unix.Statfs(path, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0
}
