package world

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"strings"
)

// Oversized returns user data that is past each of the stated limits, by name.
func Oversized() map[string]string {
	const header = "apiVersion: nodeboot/v1\n"
	aliases := header + "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	nested := header
	for i := range 12 {
		aliases += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
		nested = fmt.Sprintf("Content-Type: multipart/mixed; boundary=b%d\n\n--b%[1]d\n%s\n--b%[1]d--\n", i, nested)
	}
	var member bytes.Buffer
	w := gzip.NewWriter(&member)
	_, _ = w.Write(make([]byte, 8<<20)) // memory does not fail
	_ = w.Close()
	return map[string]string{
		"alias-bomb": aliases,
		"gzip-bomb":  strings.Repeat(member.String(), 128),
		"deep-mime":  nested,
		"document":   header + strings.Repeat("# a comment\n", 200_000),
		"user-data":  strings.Repeat("x", 128<<20),
		"values":     header + "env: [" + strings.Repeat("a,", 400_000) + "]",
		"steps":      header + "actions:\n  preinstall:\n" + strings.Repeat("  - run: a\n", 20_000),
		"documents":  strings.Repeat(header+"---\n", 100_000),
	}
}
