// Package userdata takes user data apart into its plain-text parts, whatever
// it was wrapped in: MIME, cloud-init's archive, gzip, base64, UTF-16, an indent.
package userdata

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

const (
	// MaxSize bounds user data, and all that is unpacked from it.
	MaxSize = 16 << 20
	// maxDepth bounds MIME within MIME, and also the wrappings of one part.
	maxDepth = 8
	maxParts = 1000
)

var errTooLarge = errors.New("it unpacks to more than the limit of 16 MiB")

// Part is one piece of user data.
type Part struct {
	// Name is the name of the whole, followed by the part's number where there are several.
	Name        string
	ContentType string
	// Headers are the lines of the other headers that cloud-init acts on.
	Headers string
	// Text has LF line ends and no BOM. It is not always text.
	Text string
	// Raw is Text with its own line ends.
	Raw []byte
	// Indent is how many columns each line has lost.
	Indent int
}

// Parts returns the parts in order. With an error, it returns those that could be read.
func Parts(name string, data []byte) ([]Part, error) {
	if len(data) > MaxSize {
		return nil, fmt.Errorf("%s: %w", name, errTooLarge)
	}
	w := walker{budget: MaxSize}
	w.content(Part{Name: name}, data, 0)
	return w.parts, errors.Join(w.errs...)
}

type walker struct {
	parts  []Part
	errs   []error
	budget int // bytes that gzip may still produce
	seen   int
}

func (w *walker) fail(part Part, err error) {
	w.errs = append(w.errs, fmt.Errorf("%s: %w", part.Name, err))
}

// content adds the parts of data, which may be wrapped and may be a MIME message.
func (w *walker) content(part Part, data []byte, depth int) {
	data, err := w.unwrap(data)
	if err != nil {
		w.fail(part, err)
		return
	}
	data, width := unpaste(data)
	part.Indent += width
	if header, body := splitHeader(bytes.TrimLeft(data, " \t\r\n")); header.isMIME() {
		w.entity(part, header, body, depth+1)
		return
	}
	if header, body := splitHeader(afterShebang(data)); strings.HasPrefix(header.mediaType(), "multipart/") {
		w.entity(part, header, body, depth+1)
		return
	}
	if members, ok := archiveMembers(part, data); ok {
		w.archive(part, members, depth+1)
		return
	}
	part.Raw = data
	part.Text = strings.ReplaceAll(strings.ReplaceAll(string(data), "\r\n", "\n"), "\r", "\n")
	w.parts = append(w.parts, part)
}

// entity adds the parts of a body that came with MIME headers.
func (w *walker) entity(part Part, header header, body []byte, depth int) {
	part.ContentType = header.mediaType()
	part.Headers = header.lines("Content-Disposition", "Merge-Type", "X-Merge-Type", "Launch-Index")
	if depth > maxDepth {
		w.fail(part, fmt.Errorf("MIME is nested deeper than the limit of %d", maxDepth))
		return
	}
	if !strings.HasPrefix(part.ContentType, "multipart/") {
		w.content(part, header.decode(body), depth)
		return
	}
	pieces := splitMultipart(body, header.boundary(), maxParts+1)
	if len(pieces) == 0 {
		w.content(part, body, depth) // as cloud-init does when the boundary never comes
	}
	for i, piece := range pieces {
		child, ok := w.child(part, i)
		if !ok {
			return
		}
		header, body := splitHeader(piece)
		if strings.HasPrefix(header.mediaType(), "multipart/") {
			w.entity(child, header, body, depth+1)
		} else {
			w.entity(child, header, body, depth)
		}
	}
}

// child returns a part of a container, unless there have been too many.
func (w *walker) child(container Part, index int) (Part, bool) {
	w.seen++
	if w.seen > maxParts {
		w.fail(container, fmt.Errorf("it has more parts than the limit of %d", maxParts))
		return Part{}, false
	}
	return Part{Name: fmt.Sprintf("%s[%d]", container.Name, index+1), Indent: container.Indent}, true
}

// unwrap undoes gzip, base64 and UTF-16, in whatever order they were applied.
func (w *walker) unwrap(data []byte) (_ []byte, err error) {
	for range maxDepth + 1 {
		if isGzip(data) {
			if data, err = w.gunzip(data); err != nil {
				return nil, err
			}
			continue
		}
		data = ToUTF8(data)
		inner, ok := decodeBase64(data)
		if !ok || !isGzip(inner) && !utf8.Valid(ToUTF8(inner)) {
			return data, nil
		}
		data = inner
	}
	return nil, fmt.Errorf("it has more layers of gzip and base64 than the limit of %d", maxDepth)
}

func isGzip(data []byte) bool { return bytes.HasPrefix(data, []byte{0x1f, 0x8b}) }

// gunzip measures first, so that a bomb costs no memory.
func (w *walker) gunzip(data []byte) ([]byte, error) {
	size, err := inflate(io.Discard, data, w.budget)
	w.budget -= size
	if w.budget < 0 {
		return nil, errTooLarge
	}
	if err != nil {
		return nil, fmt.Errorf("its gzip data is damaged: %w", err)
	}
	out := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	_, err = inflate(out, data, size)
	return out.Bytes(), err
}

// inflate stops just past limit. Tools add a newline after the stream,
// so what follows a gzip member is ignored unless it is another member.
func inflate(to io.Writer, data []byte, limit int) (size int, err error) {
	in := bytes.NewReader(data)
	unread := func() []byte { return data[len(data)-in.Len():] }
	for size <= limit && isGzip(unread()) {
		member, err := gzip.NewReader(in)
		if err != nil {
			return size, err
		}
		member.Multistream(false)
		n, err := io.Copy(to, io.LimitReader(member, int64(limit-size)+1))
		size += int(n)
		if err != nil {
			return size, err
		}
	}
	return size, nil
}

func decodeBase64(data []byte) ([]byte, bool) {
	const alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/= \t\r\n"
	if len(bytes.TrimLeft(data, alphabet)) > 0 {
		return nil, false
	}
	packed := bytes.Map(func(r rune) rune {
		if r <= ' ' || r == '=' {
			return -1
		}
		return r
	}, data)
	out, err := base64.RawStdEncoding.AppendDecode(nil, packed)
	return out, err == nil && len(out) > 0
}

// ToUTF8 drops a BOM and converts UTF-16, which it also detects by its zero bytes.
func ToUTF8(data []byte) []byte {
	var order unicode.Endianness
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), len(data) >= 4 && data[0] != 0 && data[1] == 0 && data[3] == 0:
		order = unicode.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), len(data) >= 4 && data[0] == 0 && data[1] != 0 && data[2] == 0:
		order = unicode.BigEndian
	default:
		return bytes.TrimLeft(data, "\ufeff")
	}
	text, _ := unicode.UTF16(order, unicode.UseBOM).NewDecoder().Bytes(data) // it replaces what it cannot read
	return text
}
