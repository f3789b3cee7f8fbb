package userdata

import (
	"bytes"

	"github.com/nodeboot/nodeboot/internal/shared/indent"
)

// This file undoes what templates and pasting do to a text. Each line keeps its number.

// unpaste takes off a common indent, whose width it returns, and a Markdown fence.
func unpaste(data []byte) ([]byte, int) {
	data, width := unindent(data)
	if !bytes.HasPrefix(bytes.TrimLeft(data, "\r\n"), []byte("```")) {
		return data, width
	}
	var inner []byte
	for line := range bytes.Lines(data) {
		if bytes.HasPrefix(line, []byte("```")) {
			line = []byte("\n")
		}
		inner = append(inner, line...)
	}
	inner, more := unindent(inner)
	return inner, width + more
}

// unindent also takes a text that was trimmed, so that only its first line has lost the indent.
func unindent(data []byte) ([]byte, int) {
	kept := 0
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	for _, start := range []string{"apiVersion:", "---", "Content-Type: multipart/", "MIME-Version:"} {
		if bytes.HasPrefix(first, []byte(start)) && len(rest) > 0 && !bytes.HasSuffix(bytes.TrimSpace(first), []byte(";")) {
			kept = len(first) + 1
		}
	}
	start := bytes.TrimLeft(data[kept:], "\r\n")
	if len(start) == 0 || start[0] != ' ' && start[0] != '\t' {
		return data, 0
	}
	text, width := indent.Remove(string(data[kept:]))
	return append(data[:kept:kept], text...), width
}

// afterShebang returns what follows a first line of "#!", which the CDK puts above any user data, or nil.
func afterShebang(data []byte) []byte {
	if !bytes.HasPrefix(data, []byte("#!")) {
		return nil
	}
	_, rest, _ := bytes.Cut(data, []byte("\n"))
	rest, _ = unindent(bytes.TrimLeft(rest, "\r\n"))
	return rest
}
