package atomicfile

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"os"
	"syscall"
)

// OwnerOf returns who a file belongs to.
func OwnerOf(info fs.FileInfo) Owner {
	stat := info.Sys().(*syscall.Stat_t)
	return Owner{UID: int(stat.Uid), GID: int(stat.Gid)}
}

// Same reports whether two files or links have the same content, mode and owner. It is false if it cannot tell.
func Same(a, b string) bool {
	infoA, errA := os.Lstat(a)
	infoB, errB := os.Lstat(b)
	switch {
	case errA != nil || errB != nil:
		return false
	case infoA.Mode() != infoB.Mode() || infoA.Size() != infoB.Size() || OwnerOf(infoA) != OwnerOf(infoB):
		return false
	}
	sumA, errA := digestOf(a)
	sumB, errB := digestOf(b)
	return errA == nil && errB == nil && sumA == sumB
}

// digestOf returns the target of a link, or the hash of a file.
func digestOf(path string) (string, error) {
	if target, err := os.Readlink(path); err == nil {
		return target, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return string(sum.Sum(nil)), err
}
