package ledger

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/nodeboot/nodeboot/internal/shared/atomicfile"
)

// Kind is what is at a path.
type Kind string

// File is a regular file.
const File Kind = "file"

const (
	absent Kind = ""
	link   Kind = "link"
	dir    Kind = "dir"
	other  Kind = "other"
)

// Stamp tells whether what is at a path is still the same. It is zero where there is nothing.
type Stamp struct {
	Kind Kind        `json:"kind"`
	Mode fs.FileMode `json:"mode,omitempty"`
	UID  int         `json:"uid,omitempty"`
	GID  int         `json:"gid,omitempty"`
	Size int64       `json:"size,omitempty"`
	// Modified is a file's time in nanoseconds.
	Modified int64 `json:"modified,omitempty"`
	// Sum is the SHA-256 of a link's target, or of a small file that is known by its content.
	Sum string `json:"sum,omitempty"`
}

func (s Stamp) isFileOrLink() bool { return s.Kind == File || s.Kind == link }

// is goes by the content where both have it, and else by the time. Any directory is like any other.
func (s Stamp) is(recorded Stamp) bool {
	if s.Kind == dir {
		return recorded.Kind == dir
	}
	if s.Sum != "" && recorded.Sum != "" {
		s.Modified = recorded.Modified
	} else {
		s.Sum = recorded.Sum
	}
	return s == recorded
}

// isSurely does not trust a time: two versions of a reproducible archive have the same for all members.
func (s Stamp) isSurely(recorded Stamp) bool {
	return s.is(recorded) && (s.Kind != File || s.Sum != "" && recorded.Sum != "")
}

// DirStamp returns the Stamp of a directory.
func DirStamp(mode fs.FileMode, owner atomicfile.Owner) Stamp {
	return Stamp{Kind: dir, Mode: mode &^ fs.ModeType, UID: owner.UID, GID: owner.GID}
}

// StampOf looks at a path, and follows no link there. With byContent it reads a small file that anyone may read.
func StampOf(path string, byContent bool) (Stamp, error) {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return Stamp{}, nil
	}
	if err != nil {
		return Stamp{}, err
	}
	owner := atomicfile.OwnerOf(info)
	switch {
	case info.IsDir():
		return DirStamp(info.Mode(), owner), nil
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(path)
		return Stamp{Kind: link, UID: owner.UID, GID: owner.GID, Sum: fmt.Sprintf("%x", sha256.Sum256([]byte(target)))}, err
	case !info.Mode().IsRegular():
		return Stamp{Kind: other}, nil
	}
	stamp := Stamp{Kind: File, Mode: info.Mode(), UID: owner.UID, GID: owner.GID, Size: info.Size()}
	stamp.Modified = info.ModTime().UnixNano()
	isPublic := info.Mode()&0o004 != 0 // the hash of a password would give it away
	if byContent && isPublic && stamp.Size <= smallFile {
		stamp.Sum = sumOf(path)
	}
	return stamp, nil
}

// sumOf returns "" for a file that cannot be read, which is then known by its time.
func sumOf(path string) string {
	file, err := openRegular(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, file); err != nil {
		return ""
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// openRegular does not follow a link or wait for a pipe that the directory's owner has just put there.
func openRegular(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}
