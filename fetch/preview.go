package fetch

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// Preview is what a Request's Accept sees of a download.
type Preview struct {
	// Start is the first KiB.
	Start []byte
	// Encoding is the server's Content-Encoding, which is never undone.
	Encoding string
}

const previewSize = 1 << 10

// containers are the first bytes of formats that hold a file, and are not that file.
var containers = map[string]string{
	"\x1f\x8b":         "gzip data",
	"\x28\xb5\x2f\xfd": "zstd data",
	"\xfd7zXZ":         "xz data",
	"BZh9":             "bzip2 data",
	"PK\x03\x04":       "a zip archive",
}

// AcceptScript is an Accept that refuses what servers send in place of a script, with status 200.
func AcceptScript(p Preview) error {
	if what := StandIn(p.Start); what != "" {
		return bootstrap.Failf(bootstrap.DownloadFailed, "it is %s, and not a script", what).
			WithHint("Give the URL of the raw file. A login or a proxy may also answer with a page.")
	}
	const uncompress = "Store the script uncompressed. To unpack an archive, use host.files."
	isText := utf8.Valid(p.Start[:max(0, len(p.Start)-utf8.UTFMax)]) || bytes.HasPrefix(p.Start, []byte("#!"))
	if p.Encoding != "" && !strings.EqualFold(p.Encoding, "identity") && !isText {
		const message = "it is sent with Content-Encoding: %.40s, and not as a script"
		return bootstrap.Failf(bootstrap.DownloadFailed, message, p.Encoding).WithHint(uncompress)
	}
	for magic, what := range containers {
		if bytes.HasPrefix(p.Start, []byte(magic)) {
			return bootstrap.Failf(bootstrap.DownloadFailed, "it is %s, and not a script", what).WithHint(uncompress)
		}
	}
	return nil
}

// StandIn names content that takes the place of a file, such as a web page. It returns "" for any other.
func StandIn(start []byte) string {
	text := strings.ToLower(strings.TrimLeft(string(start), "\ufeff \t\r\n"))
	for _, tag := range []string{"<!doctype", "<html", "<head", "<body", "<!--", "<meta", "<script", "<title"} {
		if strings.HasPrefix(text, tag) {
			return "a web page"
		}
	}
	switch {
	case strings.HasPrefix(text, "<?xml"):
		return "an XML document"
	case strings.HasPrefix(text, "version https://git-lfs.github.com/"):
		return "a pointer of Git LFS"
	}
	return ""
}
