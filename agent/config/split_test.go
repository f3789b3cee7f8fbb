package config

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	header = "apiVersion: nodeboot/v1\n"
	sample = header + "cluster: {name: größe}\nactions:\n  preinstall:\n    - run: |\n        echo a\n        echo b\n"
)

func gzipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return out.String()
}

func encoded(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func utf16(text string, order unicode.Endianness, bom unicode.BOMPolicy) string {
	out, _ := unicode.UTF16(order, bom).NewEncoder().String(text)
	return out
}

func multipart(boundary string, parts ...string) string {
	return fmt.Sprintf("Content-Type: multipart/mixed; boundary=%q\nMIME-Version: 1.0\n\n--%[1]s\n%s\n--%[1]s--\n",
		boundary, strings.Join(parts, "\n--"+boundary+"\n"))
}

func nested(depth int) string {
	text := "Content-Type: text/plain\n\n" + sample
	for i := range depth {
		text = multipart(fmt.Sprint("b", i), text)
	}
	return text
}

func parse(text string) (*Config, error) {
	docs, _, err := Split("f", "", []byte(text))
	if err != nil {
		return nil, err
	}
	return Merge(docs, &Instance{ID: "i-1", Name: "i-1", Region: "eu-west-1", Tag: func(key string) (string, error) {
		if value, ok := map[string]string{"odd": "a b?c#/d: [$(secret.x)", "time": "5m"}[key]; ok {
			return value, nil
		}
		return "", ErrNoTag
	}})
}

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	config, err := parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

var forms = func() map[string]string {
	crlf := strings.NewReplacer("\n", "\r\n").Replace
	const (
		script       = "Content-Type: text/x-shellscript\n\n#!/bin/sh\ntrue"
		part         = "Content-Type: text/plain\n\n" + sample
		jsonWithTabs = `{
	"apiVersion": "nodeboot\/v1",
	"cluster":{"name":"gr\u00f6ße"},"actions":{"preinstall":[{"run":"echo a\necho b\n"}]}}`
		unclosed = "\nMIME-Version: 1.0\ncontent-type: Multipart/Mixed;\n boundary===a/b==\n\npreamble\n--==a/b== \n"
	)
	gzipPart := "Content-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n\n" + encoded(gzipped(sample))
	quotedPart := "Content-Transfer-Encoding: quoted-printable\n\n" + strings.ReplaceAll(sample, "ö", "=C3=B6")
	return map[string]string{
		"CRLF":              crlf(sample),
		"BOM":               "\ufeff" + sample,
		"PowerShell":        utf16(crlf(sample), unicode.LittleEndian, unicode.UseBOM),
		"UTF-16 BE, no BOM": utf16(sample, unicode.BigEndian, unicode.IgnoreBOM),
		"markers":           "%YAML 1.1\n# a comment\n---\n" + sample + "...\n",
		"JSON with tabs":    jsonWithTabs,
		"after broken YAML": "apiVersion: v1\nx: [\n---\n" + sample,
		"gzip":              gzipped(sample) + "\n",
		"base64 of gzip":    encoded(gzipped(sample)) + "\n",
		"base64 of UTF-16":  encoded(utf16(sample, unicode.LittleEndian, unicode.UseBOM)),
		"MIME":              multipart("//", script, part),
		"MIME in CRLF":      crlf(multipart("B", script, part)),
		"gzip of MIME":      gzipped(multipart("B", part)),
		"8 deep":            nested(8),
		"gzip part":         multipart("B", gzipPart),
		"raw gzip part":     multipart("B", "Content-Type: application/x-gzip\n\n"+gzipped(sample)),
		"quoted-printable":  multipart("B", quotedPart),
		"mislabelled part":  multipart("B", "Content-Type: text/x-shellscript\n\n"+sample),
		"no blank line":     multipart("B", "Content-Type: text/plain\n"+sample),
		"no part headers":   multipart("B", sample),
		"no last boundary":  unclosed + part,
		"after the end":     multipart("B", script) + "--B\n" + part,
	}
}()

func TestEveryFormGivesTheSameConfig(t *testing.T) {
	want := mustParse(t, sample).Digest()
	for name, text := range forms {
		t.Run(name, func(t *testing.T) {
			checkEqual(t, "digest", mustParse(t, text).Digest(), want)
		})
	}
}

func TestWhatIsNotOursIsLeftAlone(t *testing.T) {
	for text, want := range map[string]string{
		"#!/bin/sh\ncat >c.yaml <<E\n---\n" + sample + "E\n":                       "a script",
		multipart("B", "Content-Type: text/x-shellscript\n\ncat <<'E'\n"+sample):   "a script",
		"#cloud-config\nwrite_files:\n- content: |\n    apiVersion: nodeboot/v1\n": "a cloud-config",
		"#cloud-config\nx: [\nwrite_files:\n- content: |\n    " + header:           "a cloud-config",

		"apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig # nodeboot/v1": "a document of node.eks.aws/v1alpha1",

		"actions: {}":  "text without apiVersion: nodeboot/v1",
		"\x80\x81\x82": "binary data",
		"\n# nothing":  "",
	} {
		ours, others, err := Split("f", "", []byte(text))
		if len(ours) > 0 || err != nil {
			t.Errorf("%q: got %v and %v, want no document and no error", text, ours, err)
		}
		if got := strings.Join(others, ", "); got != want {
			t.Errorf("%q is described as %q, want %q", text, got, want)
		}
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	bomb := header + "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 10))
	}
	layered := sample
	for range 10 {
		layered = gzipped(layered)
	}
	for text, want := range map[string]string{
		sample + "#" + strings.Repeat("x", 1<<20): "limit of 1 MiB",
		gzipped(strings.Repeat("x", 17<<20)):      "limit of 16 MiB",
		gzipped(sample)[:30]:                      "gzip data is damaged",
		nested(9):                                 "limit of 8",
		layered:                                   "limit of 8",
		bomb:                                      "with its aliases",
		header + "env: &e {A: *e}":                "alias",

		sample + strings.Repeat("    - run: a\n", 1000): "limit of 1000",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzUserData(f *testing.F) {
	for _, text := range forms {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		docs, _, _ := Split("f", "", data)
		for _, doc := range docs {
			if !strings.Contains(doc.Text, "nodeboot") || doc.Line < 1 {
				t.Errorf("got %+v, want a document that names nodeboot and has a line number", doc)
			}
		}
	})
}
