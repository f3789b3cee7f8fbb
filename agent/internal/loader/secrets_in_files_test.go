package loader

import (
	"strconv"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
)

func TestSecretsAreFoundInTheFilesThatHoldThem(t *testing.T) {
	for name, tc := range map[string]struct {
		content, written string
		// hidden is redacted when it is printed alone, and shown is not changed.
		hidden, shown []string
	}{
		"a whole file":        {"$(secret.a)", "line 1\nline 2", texts("line 1\nline 2"), texts("line")},
		"several lines":       {"$(secret.a)\n", "line 1\nline 2\n", texts("line 1\nline 2"), texts("line")},
		"two on their lines":  {"u=$(secret.a)\np=$(secret.a)\n", "u=one\np=two\n", texts("one", "two"), texts("u= p=")},
		"its delimiter in it": {"p=$(secret.a);\nq=1", "p=a;b;\nq=1", texts("a;b"), texts("a b q=1")},
		"another line edited": {
			"p=$(secret.a)\nq=1\n", "# ours\np=hunter2\nq=2\n",
			texts("hunter2"), texts("# ours", "q=2"),
		},
		"a short one, an edit": {"p=$(secret.a)\nq=1\n", "p=Zq7\nq=2\n", texts("Zq7"), texts("q=2")},
		"its own line edited":  {"p=$(secret.a)\n", "export p=hunter2\n", texts("hunter2"), texts("export")},
		"its key renamed":      {"p=$(secret.a)\n", "db_p=hunter2\n", texts("hunter2"), nil},
		"its indent changed":   {"  p: '$(secret.a)'", "p: 'hunter2' # ours", texts("hunter2"), texts("ours")},
		"a comment added":      {"p=$(secret.a)\n", "p=hunter2 # ours\n", texts("hunter2"), texts("ours")},
		"quotes added":         {"p=$(secret.a)\n", "p=\"hunter2\"; # ours\n", texts("hunter2"), texts("ours")},
		"a line like its own": {
			"v: $(secret.a)\nv: production", "v: hunter2\nv: production",
			texts("hunter2"), texts("production"),
		},
		"a key like its own": {
			"p: $(secret.a)\nq: 1", "p: hunter2\nq: 2\nntp: disabled",
			texts("hunter2"), texts("disabled"),
		},
		"a number put first": {"p=$(secret.a)\nq=1", "\np=1\np=hunter2\nq=1", texts("hunter2"), texts("1")},
		"two short ones":     {"token=$(secret.a)\nq=1", "token=1\ntoken=Zq7\nq=2", texts("token=Zq7"), texts("1")},
		"a key, and an edit": {
			"key:\n$(secret.a)\nq=1", "key:\nAAAAAAAA\nBBBBBBBB\nq=2",
			texts("AAAAAAAA", "BBBBBBBB"), nil,
		},
		"one within another": {
			"u=$(secret.a)\n$(secret.a)\nq=1", "u=bob\np=hunter2 u=bob\nq=2",
			texts("p=hunter2 u=bob"), nil,
		},
		"commented out": {"p=$(secret.a)\nq=1", "#p=hunter2\np=changed\nq=1", texts("hunter2"), nil},
		"one of two edited": {
			"p=$(secret.a)\np=$(secret.a)\nq=1", "p=hunter1\nexport p=hunter2\nq=2",
			texts("hunter1", "hunter2"), nil,
		},
		"two alike, both short": {"p=$(secret.a)\np=$(secret.a)\nq=1", "p=Zq7\np=Zq8\nq=2", texts("Zq7", "Zq8"), nil},
		"beside a short one": {
			"u=$(secret.a):$(secret.a)\nq=1", "u=bob:hunter2\nu=eve:another\nq=2",
			texts("hunter2"), texts("eve"),
		},
		"a flag in its place":    {"p=$(secret.a)\nq=1", "use_p=1\nq=2", nil, texts("exit code 1")},
		"blanked":                {"p=$(secret.a)\nq=1", "p=\"\"\nq=2", nil, texts(`a=""`)},
		"a comment's sign in it": {"p=$(secret.a)\n", "p=\"hunter2 ;1\"# ours\n", texts("hunter2 ;1"), texts("ours")},
		"signs of a pattern":     {"(.*)[$(secret.a)]", "(.*)[one]", texts("one"), texts("(.*)[]")},
		"other content by now":   {"p=$(secret.a)\n", "nothing of ours here\n", nil, texts("nothing of ours here")},
		"a missing file":         {"$(secret.a)", "", nil, texts("text")},
	} {
		keys := "secrets: {a: 'ssm:a'}\nhost: {files: [{path: /a, content: " + strconv.Quote(tc.content) + "}]}"
		cfg, err := config.Merge([]config.Document{{Line: 1, Text: keys}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		var redactor redact.Redactor
		for _, value := range secretsIn(tc.written, cfg.Host.Files[0].Content) {
			redactor.Add(value)
		}
		for _, text := range tc.hidden {
			if got := redactor.String(text); got != "REDACTED" {
				t.Errorf("%s: got %q, want it hidden", name, got)
			}
		}
		for _, text := range tc.shown {
			if got := redactor.String(text); got != text {
				t.Errorf("%s: got %q, want %q", name, got, text)
			}
		}
	}
}

func texts(all ...string) []string { return all }
