package config

import (
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

func TestMistakesInFilesAndSources(t *testing.T) {
	file := func(keys string) string { return "host:\n  files:\n  - {path: /a, " + keys + "}" }
	const isMD5 = "must be 64 hexadecimal digits, and this is an MD5"
	checkFindings(t, map[string]string{
		file("link: /b, content: c"):                         "4:22: link: cannot be combined with content",
		file("directory: false"):                             "4:5: files: needs content or source or link or directory",
		file("link: /b, mode: 644"):                          "4:32: mode: a link has no mode",
		file("content: '*', encoding: base64"):               "4:25: content: is not base64",
		file("source: /b, encoding: base64"):                 "4:38: encoding: applies only together with content",
		file("source: /b, strip: 1"):                         "4:35: strip: applies only together with unpack",
		file("content: a, phase: join"):                      `4:35: phase: "join" is not one of host, services`,
		file("content: a, restart: ['a b']"):                 `4:38: restart: "a b" is not a valid unit name`,
		file("content: a, restart: nodeboot"):                "4:37: restart: nodeboot cannot restart itself",
		file("source: 's3://a/b', headers: {A: b}"):          "4:45: headers: apply only to an https://",
		file("source: 'https://a', headers: {Range: b}"):     "4:47: headers: Range is set by nodeboot itself",
		file(`source: 'https://a', headers: {A: "b\nC: d"}`): "4:47: headers: the value of A has a line break",
		file("source: 'git::git@a:b.git'"):                   "4:24: source: git:: needs an https://",
		file("source: 'git::ext::sh -c id'"):                 "4:24: source: git:: needs an https://",
		file("source: 'git::http://a/b?ref=main'"):           "4:24: source: plain http:// needs a full commit id",
		file("source: 'git::https://a/b?ref=--upload'"):      "4:24: source: ref is not a branch",
		file("source: 'git::https://a/b//../c'"):             "4:24: source: the path after // must be within",
		file("source: 'git::https://a/b?sshkey=c'"):          "4:24: source: git:: takes only ?ref=",
		file("source: 'git::https://$(tag.time)/b'"):         "4:24: source: $(...) is allowed in the path",
		file("source: 'hg::https://a/b'"):                    "4:24: source: hg::https:// is not one of",

		file("source: /b, sha256: " + strings.Repeat("a", 32)): "4:36: sha256: " + isMD5,
	})
}

func TestNumbersAndDigestsAsToolsWriteThem(t *testing.T) {
	sum := strings.Repeat("ab", 32)
	for _, written := range []string{"sha256:" + sum, sum + "  a.sh", sum + "\\n"} {
		step := mustMerge(t, preinstall(`script: /a, retries: 1.0, sha256: "`+written+`"`)).Actions.Preinstall[0]
		if step.SHA256 != sum || step.Retries != 1 {
			t.Errorf("%s: got %q and %d retries", written, step.SHA256, step.Retries)
		}
	}
	checkFindings(t, map[string]string{preinstall("run: a, retries: 1.5"): `4:23: retries: "1.5" is not an integer`})
}

func TestATagCannotChangeTheRefOfARepository(t *testing.T) {
	cfg := mustParse(t, header+"host: {files: [{path: /a, source: 'git::https://a/b//$(tag.odd)?ref=v1'}]}")
	source, err := uri.ParseGit(string(cfg.Host.Files[0].Source))
	if err != nil || source.Ref != "v1" || source.Path != "a b?c#/d: [$(secret.x)" {
		t.Errorf("got %+v and %v", source, err)
	}
}
