package userdata

import (
	"bytes"
	"io"
	"mime/quotedprintable"
	"strings"
)

// This file reads MIME as leniently as Python's email package does for
// cloud-init. mime/multipart refuses much of what real tools write: a missing
// last boundary, an unquoted one, no blank line after the headers.

// header maps lower-case names to values.
type header map[string]string

// splitHeader ends the header at a blank line, or at the first line that is none.
const (
	maxHeaderSize = 4 << 10
	maxHeaders    = 100
)

// splitHeader ends the header at a blank line, or at the first line that is not a header.
func splitHeader(data []byte) (header, []byte) {
	h := header{}
	last := "" // the name of the header that a folded line continues
	for line := range bytes.Lines(data) {
		if len(line) > maxHeaderSize {
			break
		}
		text := strings.TrimRight(string(line), " \t\r\n")
		if text == "" {
			return h, data[len(line):]
		}
		name, value, ok := strings.Cut(text, ":")
		name = strings.ToLower(strings.TrimRight(name, " "))
		folded := text[0] == ' ' || text[0] == '\t'
		switch {
		case folded && last != "" && len(h[last]) < maxHeaderSize:
			h[last] += text
		case len(h) == 0 && strings.HasPrefix(text, "From "): // a mailbox's separator, which Python writes
		case ok && isHeaderName(name) && len(h) < maxHeaders:
			h[name] = strings.TrimSpace(value)
			last = name
		default:
			return h, data
		}
		data = data[len(line):]
	}
	return h, data
}

// isHeaderName distinguishes a header from the first key of a YAML body that follows without a blank line.
func isHeaderName(name string) bool {
	if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") != "" || strings.HasPrefix(name, "-") {
		return false
	}
	return strings.Contains(name, "-") || name == "from" || name == "to" || name == "subject" || name == "date"
}

func (h header) isMIME() bool { return h["content-type"] != "" || h["mime-version"] != "" }

func (h header) lines(names ...string) (text string) {
	for _, name := range names {
		if value := h[strings.ToLower(name)]; value != "" {
			text += name + ": " + value + "\n"
		}
	}
	return text
}

func (h header) mediaType() string {
	mediaType, _, _ := strings.Cut(h["content-type"], ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func (h header) boundary() string {
	for rest := h["content-type"]; rest != ""; {
		_, rest, _ = strings.Cut(rest, ";")
		name, value, _ := strings.Cut(rest, "=")
		if !strings.EqualFold(strings.TrimSpace(name), "boundary") {
			continue
		}
		if quoted, ok := strings.CutPrefix(strings.TrimSpace(value), `"`); ok {
			value, _, _ = strings.Cut(quoted, `"`)
		} else {
			value, _, _ = strings.Cut(value, ";")
		}
		return strings.TrimSpace(value)
	}
	return ""
}

// decode undoes the transfer encoding. A body that is not what its header says stays as it is.
func (h header) decode(body []byte) []byte {
	switch strings.ToLower(h["content-transfer-encoding"]) {
	case "base64":
		if decoded, ok := decodeBase64(body); ok {
			return decoded
		}
	case "quoted-printable":
		if decoded, err := io.ReadAll(quotedprintable.NewReader(bytes.NewReader(body))); err == nil {
			return decoded
		}
	}
	return body
}

// splitMultipart returns what stands between the boundaries, at most limit
// pieces. Text after the last one counts too, since people append parts there.
func splitMultipart(body []byte, boundary string, limit int) [][]byte {
	var pieces [][]byte
	delimiter := []byte("--" + boundary)
	start := -1 // of the current piece; -1 before the first boundary
	at := 0
	finish := func() {
		if start >= 0 && len(bytes.TrimSpace(body[start:at])) > 0 {
			pieces = append(pieces, body[start:at])
		}
	}
	for line := range bytes.Lines(body) {
		rest, ok := bytes.CutPrefix(bytes.TrimRight(line, " \t\r\n"), delimiter)
		if ok && boundary != "" && (len(rest) == 0 || string(rest) == "--") {
			finish()
			if len(pieces) >= limit {
				return pieces
			}
			start = at + len(line)
		}
		at += len(line)
	}
	finish()
	return pieces
}
