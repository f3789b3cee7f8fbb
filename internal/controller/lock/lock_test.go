package lock

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

const header = "apiVersion: nodeboot/v1\n"

var key = keys.New("release")

// site serves a directory. In texts, @URL@ stands for it, @SUM@ for the digest of its file a, and @OLD@ for another.
type site struct {
	t      *testing.T
	dir    string
	locker Locker
	fill   func(string) string
	notes  string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: t.TempDir()}
	server := httptest.NewTLSServer(http.FileServer(http.Dir(s.dir)))
	t.Cleanup(server.Close)
	s.fill = strings.NewReplacer(
		"@URL@", server.URL, "@DIR@", s.dir,
		"@SUM@", fmt.Sprintf("%x", sha256.Sum256([]byte(header))), "@OLD@", strings.Repeat("a", 64),
	).Replace
	s.locker.Fetcher = fetch.New(fetch.Options{Transport: server.Client().Transport})
	s.locker.Note = func(note string) { s.notes += note + "\n" }
	s.write("a", header)
	return s
}

func (s *site) write(name, content string) {
	if err := os.WriteFile(filepath.Join(s.dir, name), []byte(s.fill(content)), 0o644); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) lock(text string) (string, error) {
	draft, err := signing.ReadDraft("node.yaml", config.Text(s.dir+"/node.yaml"), []byte(s.fill(text)))
	if err != nil {
		return "", err
	}
	return s.locker.Lock(s.t.Context(), draft)
}

func (s *site) locks(text, want string) {
	s.t.Helper()
	for range 2 { // the second time changes nothing
		got, err := s.lock(text)
		if err != nil || got != s.fill(want) {
			s.t.Fatalf("got (error %v)\n%s\nwant\n%s", err, got, s.fill(want))
		}
		text = got
	}
}

// In each text, «this» is what lock adds.
func TestLockAddsDigestsAndChangesNothingElse(t *testing.T) {
	for name, text := range map[string]string{
		"a block": header + `# Why.
actions:
  preinstall:
    - script: @URL@/a   # größe«
      sha256: @SUM@»
      # About the args.
      args: [a]

    -   name: second
        script: "@URL@/a"«
        sha256: @SUM@»`,
		"a value on its own lines": header + `host:
  files:
  - source: >-
      @URL@/a«
    sha256: @SUM@»

    path: /a
`,
		"braces": header + `host: {files: [{path: /größe, source: '@URL@/a'«, sha256: @SUM@»}, ` +
			`{source: @URL@/a«, sha256: @SUM@» , path: /b}]}`,
		"bare URLs": header + `include: [«{source: »@URL@/a«, sha256: @SUM@}»] # one
network:
  trust:
    - «{source: "»@URL@/a?a=1,2«", sha256: @SUM@}»
    - «{source: »"@URL@/a"«, sha256: @SUM@}»
`,
		"JSON": `{
	"apiVersion": "nodeboot/v1",
	"include": [«{"source": »"@URL@/a"«, "sha256": "@SUM@"}»],
	"actions": {"preinstall": [{
		"script": "@URL@/a"«,
		"sha256": "@SUM@"»
	}]}
}`,
		"aliases": header + `env: {URL: &url "@URL@/a"}
actions:
  preinstall:
    - &step {script: "@URL@/a"«, sha256: @SUM@»}
    - {script: *url«, sha256: @SUM@»}
  postinstall: [*step, {<<: *step, args: [a]}]
`,
		"several documents": header + "include: [«{source: »a«, sha256: @SUM@}»]\n---\n" +
			header + "actions: {preinstall: [{script: ./a«, sha256: @SUM@»}]}\n",
		"an empty key":    header + "include:\n  - source: a\n    sha256:« @SUM@»   # to come",
		"for other nodes": header + "actions: {preinstall: [{script: a«, sha256: @SUM@», when: {tag.a: b}}]}",
		"the config's own values": header + "node: {pool: a}\n" +
			"actions: {preinstall: [{script: '@URL@/$(node.pool)'«, sha256: @SUM@»}]}",
		"the node's files": header + "include: [/etc/a]\nactions: {preinstall: [{script: /opt/$(instance.arch)}]}",
	} {
		t.Run(name, func(t *testing.T) {
			var before string
			for piece := range strings.SplitSeq(text, "»") {
				kept, _, _ := strings.Cut(piece, "«")
				before += kept
			}
			newSite(t).locks(before, strings.NewReplacer("«", "", "»", "").Replace(text))
		})
	}
}

func TestADigestThatIsThereIsReplacedOnlyWithUpdate(t *testing.T) {
	s := newSite(t)
	const text = header + "actions: {preinstall: [{sha256: '@OLD@', script: '@URL@/a'}]}"
	if _, err := s.lock(text); err == nil || !strings.Contains(err.Error(), s.fill("has changed: its sha256 is @SUM@")) {
		t.Errorf("got %v, want an error with the new digest", err)
	}
	s.locker.Update = true
	s.locks(text, strings.Replace(text, "'@OLD@'", "@SUM@", 1))
}

func TestPlainHTTPIsCheckedAndNeverBelieved(t *testing.T) {
	s := newSite(t)
	server := httptest.NewServer(http.FileServer(http.Dir(s.dir)))
	defer server.Close()
	for _, s.locker.Update = range []bool{false, true} {
		if got, err := s.lock(header + "include: [{source: '" + server.URL + "/a', sha256: @OLD@}]"); err == nil {
			t.Errorf("got %s, want an error for a source that has changed", got)
		}
	}
}

func TestWhatIsLeftWithANote(t *testing.T) {
	for words, keys := range map[string]string{
		"it is signed for its URL":           "include: ['@URL@/signed']",
		"its URL depends on the node":        "include: ['@URL@/$(tag.pool)']",
		"it does not exist":                  "include: [{source: '@URL@/gone', optional: true}]",
		"not checked, since it needs header": "include: [{source: '@URL@/a', sha256: @OLD@, headers: {A: b}}]",
		"not checked: ":                      "include: [{source: '@URL@/gone', sha256: @OLD@}]",
	} {
		s := newSite(t)
		s.write("signed", key.SignWith(header, signature.Claims{Signed: time.Now(), For: s.fill("@URL@/signed")}))
		s.locks(header+keys, header+keys)
		if !strings.Contains(s.notes, words) {
			t.Errorf("%s: got the notes %q, want %q", keys, s.notes, words)
		}
	}
}

func TestWhatCannotBeLocked(t *testing.T) {
	script := func(keys string) string { return "actions: {preinstall: [{script: " + keys + "}]}" }
	for words, keys := range map[string]string{
		"node.yaml:2:33: script: ":     script("'@URL@/gone'"),
		"its URL depends on the node":  script("'@URL@/$(instance.arch)'"),
		"its URL has a secret":         script("'@URL@/a?$(secret.a)'") + "\nsecrets: {a: 'file:/a'}",
		"its sha256 is a reference":    script("'@URL@/a', sha256: $(tag.sum)"),
		"plain http:// needs a sha256": script("'http://127.0.0.1:1/a'"),
		"signed for another source":    "include: ['@URL@/copy']",
		"has changed since":            "include: ['@URL@/edited']",
		"lock inner first":             "include: [inner]",
		"holds no document":            "include: [script]",
		"write sha256: @SUM@ yourself": "include: [!!str a]",
		`unknown key "evn"`:            "evn: {}",
	} {
		s := newSite(t)
		s.write("inner", header+script("a"))
		s.write("script", "#!/bin/sh")
		signed := key.SignWith(header, signature.Claims{Signed: time.Now(), For: s.fill("@URL@/edited")})
		s.write("copy", signed)
		s.write("edited", "# edited\n"+signed)
		if _, err := s.lock(header + keys); err == nil || !strings.Contains(err.Error(), s.fill(words)) {
			t.Errorf("%s: got %v, want %q", keys, err, words)
		}
	}
}

func TestASignatureGoesOnlyIfTheTextChanges(t *testing.T) {
	s := newSite(t)
	const locked = header + "include: [{source: a, sha256: @SUM@}]\n"
	s.locks(key.Sign(header+"include: [a]"), locked)
	signed := key.Sign(s.fill(locked))
	s.locks(signed, signed)
}

func TestARefBecomesACommit(t *testing.T) {
	s := newSite(t)
	const script = `git init -q -b main repository; cd repository
		g() { git -c user.name=a -c user.email=a@b "$@"; }
		g commit -q --allow-empty -m one; g tag -a -m v1 v1; g tag both; g rev-parse HEAD
		g commit -q --allow-empty -m two; g branch both; g branch other/v1; g rev-parse HEAD`
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = s.dir
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	commits := strings.Fields(string(out))
	with := func(query string) string {
		return header + `host: {files: [{path: /a, source: "git::file://@DIR@/repository//dir` + query + `"}]}`
	}
	for query, want := range map[string]string{"?ref=v1": commits[0], "?ref=main": commits[1], "": commits[1]} {
		s.locks(with(query), with("?ref="+want))
	}
	for ref, words := range map[string]string{"both": "both a tag and a branch", commits[0][:7]: "no branch or tag"} {
		if _, err := s.lock(with("?ref=" + ref)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", ref, err, words)
		}
	}
}
