package archive

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

type entry struct {
	name     string
	mode     fs.FileMode
	modified time.Time
	size     int64
	target   string // of a link
	hardLink bool
}

// stage holds the entries until all have arrived. Each directory is opened through os.Root, which follows no link out.
type stage struct {
	Options
	scratch string
	// missing is the way from the top of the stage to the target: the part of its path that does not exist yet.
	missing string
	target  *os.Root

	size     int64
	files    int
	stripped int
	// dirs holds the directories by their names. Their modes and times are set last, since their entries change those.
	dirs map[string]entry

	// parent is the directory of the last entry, which is mostly that of the next one too.
	parent     *os.File
	parentName string
	buffer     []byte
	flusher    flusher
}

const stageName = "stage"

func newStage(scratch, missing string, options Options) (*stage, error) {
	path := filepath.Join(scratch, stageName, missing)
	if err := atomicfile.MakeDirs(path, options.Owner); err != nil {
		return nil, err
	}
	target, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &stage{
		Options: options,
		scratch: scratch,
		missing: missing,
		target:  target,
		dirs:    map[string]entry{},
		buffer:  make([]byte, 256<<10),
		flusher: flusher{sync: func() error { return atomicfile.SyncFilesystem(scratch) }},
	}, nil
}

func (s *stage) close() {
	s.forgetParent()
	_ = s.target.Close()
}

func (s *stage) forgetParent() {
	if s.parent != nil {
		_ = s.parent.Close()
	}
	s.parent = nil
}

func (s *stage) tooLarge() error {
	return fmt.Errorf("it unpacks to more than the limit of %d bytes (maxSize)", s.MaxSize)
}

// stripName counts components as tar --strip-components does, to which a leading "." is one too.
func stripName(name string, count int) (rest string, isLeft bool) {
	if count == 0 {
		return path.Clean(name), true
	}
	components := strings.FieldsFunc(name, func(r rune) bool { return r == '/' })
	if len(components) <= count {
		return "", false
	}
	return path.Join(components[count:]...), true
}

func (s *stage) add(e entry, content io.Reader) error {
	name, isLeft := stripName(e.name, s.Strip)
	s.size += min(e.size, s.MaxSize+1)
	if isLeft {
		s.files++
	} else {
		s.stripped++
	}
	switch {
	case s.files+s.stripped > s.MaxFiles:
		return fmt.Errorf("the archive has more entries than the limit of %d (maxFiles)", s.MaxFiles)
	case s.size > s.MaxSize:
		return s.tooLarge()
	case !isLeft:
		return nil
	case !filepath.IsLocal(name) || strings.HasPrefix(name, filepath.Base(s.scratch)):
		return errors.New("it would land outside the directory")
	case e.mode.IsDir():
		s.dirs[name] = e
		return s.mkdir(name)
	}
	err := s.create(name, e, content)
	if errors.Is(err, fs.ErrExist) { // of two entries with one name the later wins
		s.forgetParent()
		delete(s.dirs, name)
		if err = s.target.Remove(name); err == nil {
			err = s.create(name, e, content)
		}
	}
	return err
}

// create never writes through an earlier entry of the same name.
func (s *stage) create(name string, e entry, content io.Reader) error {
	parent, err := s.openParent(path.Dir(name))
	if err != nil {
		return err
	}
	base := path.Base(name)
	switch {
	case e.hardLink:
		target, _ := stripName(e.target, s.Strip)
		return s.target.Link(target, name)
	case e.mode&fs.ModeSymlink != 0:
		if err = unix.Symlinkat(e.target, parent, base); err == nil {
			err = unix.Fchownat(parent, base, s.Owner.UID, s.Owner.GID, unix.AT_SYMLINK_NOFOLLOW)
		}
	case e.mode.IsRegular():
		err = s.writeFile(parent, base, e, content)
	default:
		err = errors.New("it is a device or a pipe")
	}
	if err != nil {
		return err
	}
	modified := unix.Timespec{Sec: e.modified.Unix(), Nsec: int64(e.modified.Nanosecond())}
	return unix.UtimesNanoAt(parent, base, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW)
}

func (s *stage) openParent(name string) (fd int, err error) {
	if s.parent == nil || s.parentName != name {
		s.forgetParent()
		if err := s.mkdir(name); err != nil {
			return 0, err
		}
		if s.parent, err = s.target.Open(name); err != nil {
			return 0, err
		}
		s.parentName = name
	}
	return int(s.parent.Fd()), nil
}

func (s *stage) writeFile(parent int, name string, e entry, content io.Reader) error {
	fd, err := unix.Openat(parent, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), name)
	err = s.fill(file, content)
	if err == nil && s.Owner != atomicfile.Unchanged {
		err = file.Chown(s.Owner.UID, s.Owner.GID) // before the mode, since it clears setuid
	}
	return errors.Join(err, file.Chmod(e.mode), file.Close())
}

// fill writes whole buffers. Both formats' readers refuse more than the size that they gave.
func (s *stage) fill(file *os.File, content io.Reader) error {
	for {
		filled := 0
		var readErr error
		for filled < len(s.buffer) && readErr == nil {
			var n int
			n, readErr = content.Read(s.buffer[filled:])
			filled += n
		}
		if _, err := file.Write(s.buffer[:filled]); err != nil {
			return err
		}
		if err := s.flusher.wrote(filled); err != nil {
			return err
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

func (s *stage) mkdir(name string) error {
	info, err := s.target.Stat(name)
	if err == nil && info.IsDir() {
		return nil
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(errors.New(name+" is no directory within the archive"), err)
	}
	if err := s.mkdir(path.Dir(name)); err != nil {
		return err
	}
	if err := s.target.Mkdir(name, 0o700); err != nil {
		return err
	}
	return errors.Join(s.target.Lchown(name, s.Owner.UID, s.Owner.GID), s.target.Chmod(name, 0o755))
}
