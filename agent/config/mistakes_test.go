package config

import (
	"fmt"
	"strings"
	"testing"
)

func indented(prefix, text string) string {
	return prefix + strings.ReplaceAll(text, "\n", "\n"+prefix)
}

func TestADocumentIsFoundWhateverToolsHaveDoneToIt(t *testing.T) {
	const (
		script = "actions:\n  preinstall:\n    - run: |\n        a // b\n          c\n"
		two    = header + "node: {pool: gpu}\n---\n" + header + script
		json   = `{"apiVersion": "nodeboot/v1", // the version
	/* the
	pool */ "node": {"pool": "gpu"},
	// "env": {},
	"actions": {"preinstall": [{"run": "a // b\n  c\n"},]}}`
	)
	mime := multipart("B", "Content-Type: text/x-shellscript\n\n#!/bin/sh\ntrue", "Content-Type: text/plain\n\n"+two)
	archive := "#cloud-config-archive\n- '#!/bin/sh'\n- type: text/plain\n  content: |\n" + indented("    ", two)
	for name, text := range map[string]string{
		"indented":                 indented("    ", two),
		"indented, from a marker":  "\n" + indented("  ", "---\n"+two),
		"indented with tabs":       indented("\t\t", two),
		"indented, with CRLF":      strings.ReplaceAll(indented("  ", two), "\n", "\r\n"),
		"indented, then trimmed":   strings.TrimSpace(indented("    ", two)) + "\n",
		"indented MIME":            indented("    ", mime),
		"indented MIME, trimmed":   strings.TrimSpace(indented("    ", mime)),
		"an indented part":         multipart("B", "\n"+indented("  ", two)),
		"under #!":                 "#!/bin/bash\n" + two,
		"under #!, version last":   "#!/bin/bash -xe\nnode: {pool: gpu}\n" + script + header,
		"under #!, in a part":      multipart("B", "Content-Type: text/x-shellscript\n\n#!/bin/bash\n"+two),
		"MIME under #!":            "#!/bin/bash\n" + mime,
		"indented under #!":        "#!/bin/bash\n" + indented("  ", two),
		"indented MIME under #!":   "#!/bin/bash\n" + indented("  ", mime),
		"JSON under #!":            "#!/bin/bash\n" + json,
		"in a fence":               "```yaml\n" + two + "```\n",
		"in an indented fence":     indented("  ", "```\n"+two+"```"),
		"JSON with comments":       json,
		"JSON after a comment":     "// nodeboot's\n" + json,
		"in an archive":            archive,
		"in an archive, in a part": multipart("B", "Content-Type: text/cloud-config-archive\n\n"+archive),
		"a template that has none": "## template: jinja\n" + two,
	} {
		cfg, err := parse(text)
		if err != nil || cfg.Node.Pool != "gpu" || len(cfg.Actions.Preinstall) != 1 {
			t.Errorf("%s: got %v", name, err)
		} else if got := cfg.Actions.Preinstall[0].Run; got != "a // b\n  c\n" {
			t.Errorf("%s: got the script %q", name, got)
		}
	}
}

func TestAScriptThatWritesADocumentStaysAScript(t *testing.T) {
	for _, body := range []string{
		"cat >/etc/nodeboot/config.d/a.yaml <<EOF\n" + header + "EOF\n",
		"echo '\n" + header + "' >/etc/nodeboot/config.d/a.yaml\n",
		"# " + header + "true\n",
	} {
		ours, others, err := Split("f", "", []byte("#!/bin/bash\n"+body))
		if len(ours) > 0 || len(others) != 1 || err != nil {
			t.Errorf("%q: got %v, %q and %v", body, ours, others, err)
		}
	}
}

func TestTheCauseIsNamedAtItsPlace(t *testing.T) {
	const jinja = "## template: jinja\n" + header
	const typed = "Content-Type: application/vnd.nodeboot.config+yaml\n\n"
	for text, want := range map[string]string{
		indented("    ", header+"timeuot: 1m"):             "f:2:5: unknown key",
		"#!/bin/bash\n" + header + "env: {A: [\necho done": "f:",
		"```yaml\n" + header + "timeuot: 1m\n```":          "f:3:1: unknown key",
		"Use this:\n```yaml\n" + header + "```\n":          "has a Markdown fence",
		header + "// the pool\nnode: {pool: a}":            "a comment starts with #",

		jinja + "node: {name: 'a{{ v1.b }}'}": "f:3:16: nodeboot does not render Jinja: write $(instance.hostname)",

		jinja + "{% if a %}\nenv: {}\n{% endif %}":          "f:3:1: nodeboot does not render Jinja",
		header + "---\n# the join\njoin: {eks: {}}":         "f:4:1: this document has keys of nodeboot's",
		"report: []\n---\n" + header:                        "f:1:1: this document has keys of nodeboot's",
		multipart("B", "\n"+header, "\n"+`{"actions": {}}`): "f[2]:1:1: this document has keys of nodeboot's",
		multipart("B", typed+"env: {}"):                     "f[1]:1:1: this document has keys",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestAnotherProgramsDocumentMayHaveKeysLikeOurs(t *testing.T) {
	for _, other := range []string{
		"#cloud-config\nnetwork: {config: disabled}",
		"#cloud-config\nruncmd: []\n---\nnetwork: {version: 2}",
		"## template: jinja\n#!/bin/bash\ncat >/etc/netplan/a.yaml <<EOF\nnetwork:\n  version: 2\nEOF\n",
		"services: {web: {image: nginx}}",
		"services: [web]\nenv: [{name: A, value: b}]",
	} {
		if _, err := parse(multipart("B", "\n"+header, "\n"+other)); err != nil {
			t.Errorf("%q: %v", other, err)
		}
	}
}

func TestAnIncludeHoldsNoDocumentWithoutAVersion(t *testing.T) {
	for second, want := range map[string]string{
		"join: {eks: {}}": "/a:3:1: this document has keys of nodeboot's",
		"jion: {eks: {}}": "f:2:11: include: /a also holds a document without apiVersion",
	} {
		_, err := mergeWithIncludes(t, gpuInstance(), "include: [/a]", map[Text]string{"/a": "---\n" + second})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestNoFindingQuotesAPasswordThatYAMLMisreads(t *testing.T) {
	for _, line := range []string{
		"DB_PASSWORD: *CANARY", "DB_PASSWORD: !CANARY", "DB_PASSWORD: !!CANARY", "DB_PASSWORD: !CANARY!x y",
		"DB_PASSWORD: &CANARY", "DB_PASSWORD: %CANARY", "DB_PASSWORD: @CANARY", "DB_PASSWORD: {CANARY}",
		"DB_PASSWORD: [CANARY]", "DB_PASSWORD: |CANARY", `DB_PASSWORD: "\CANARY"`, "DB_PASSWORD: CANARY: x",
		"{DB_PASSWORD: x,CANARY!}", "{DB_PASSWORD=CANARY}", "{DB_PASSWORD:CANARY}", "DB_PASSWORD: {{CANARY}}",
	} {
		cfg, err := parse(header + "env:\n  " + line)
		said := fmt.Sprint(err, cfg.Warnings())
		if err == nil && len(cfg.Warnings()) == 0 || strings.Contains(said, "CANARY") {
			t.Errorf("%s: got %s", line, said)
		}
	}
}

func TestJinjaWithoutItsHeaderIsAWarning(t *testing.T) {
	cfg := mustMerge(t, `env: {A: "{{ v1.local_hostname }}", B: "{{ .State }}"}`)
	if warnings := cfg.Warnings(); len(warnings) != 1 || !strings.Contains(warnings.Error(), "$(instance.hostname)") {
		t.Errorf("got %q", warnings)
	}
}

func TestWhatIsValidAndUnlikelyToBeMeantGetsAWarning(t *testing.T) {
	for keys, want := range map[string]string{
		preinstall(`run: a, when: {instance.type: "g*|p*"}`):                              "write a list",
		preinstall(`run: a, when: {instance.type: "{g,p}*"}`):                             "write a list",
		preinstall(`run: a, when: {instance.type: "g*,p*"}`):                              "write a list",
		"host: {files: [{path: /a, content: $(steps.sizes.a)}]}\n" + preinstall(producer): "stays text",

		preinstall("run: ! grep a b"):                     "YAML drops the !",
		preinstall("run: a, reboot: true, before: ready"): "after it has joined",
		"host: {files: [{path: /opt/, source: /a}]}":      "the name of the file itself",
		kubeletKeys("evictionHard: {memory.avail: 10%}"):  `no signal "memory.avail"`,
	} {
		if got := mustMerge(t, keys).Warnings(); len(got) != 1 || !strings.Contains(got.Error(), want) {
			t.Errorf("%s\n got %q\nwant %s", keys, got, want)
		}
	}
}
