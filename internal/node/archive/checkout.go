package archive

import (
	"archive/tar"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// OfCheckout returns a tar of a work tree of git, without git's own files and with the modes that git records.
func OfCheckout(dir string) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		archive := tar.NewWriter(writer)
		err := filepath.WalkDir(dir, func(path string, found fs.DirEntry, err error) error {
			switch {
			case err != nil || path == dir:
				return err
			case found.Name() == ".git" && found.IsDir():
				return fs.SkipDir
			case found.Name() == ".git":
				return nil
			}
			return addToTar(archive, path, path[len(dir)+1:])
		})
		if err == nil {
			err = archive.Close()
		}
		writer.CloseWithError(err)
	}()
	return reader
}

func addToTar(archive *tar.Writer, path, name string) error {
	info, err := os.Lstat(path)
	if err != nil {
		return err
	}
	link, _ := os.Readlink(path) // it is "" for all but a link
	header, err := tar.FileInfoHeader(info, link)
	if err != nil {
		return err
	}
	header.Name = name
	header.Mode = 0o644
	if info.Mode()&0o100 != 0 {
		header.Mode = 0o755
	}
	if err := archive.WriteHeader(header); err != nil || !info.Mode().IsRegular() {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(archive, file)
	return err
}
