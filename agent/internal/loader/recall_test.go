package loader

import (
	"slices"
	"strconv"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
)

func TestSecretsAreFoundInTheFilesThatHoldThem(t *testing.T) {
	for name, tc := range map[string]struct {
		content, written string
		want             []string
	}{
		"a whole file":         {"$(secret.a)", "line 1\nline 2", []string{"line 1\nline 2"}},
		"several lines":        {"$(secret.a)\n", "line 1\nline 2\n", []string{"line 1\nline 2"}},
		"two on their lines":   {"u=$(secret.a)\np=$(secret.a)\n", "u=one\np=two\n", []string{"one", "two"}},
		"its delimiter in it":  {"p=$(secret.a);\nq=1", "p=a;b;\nq=1", []string{"a;b"}},
		"another line edited":  {"p=$(secret.a)\nq=1\n", "# ours\np=hunter2\nq=2\n", []string{"hunter2"}},
		"its own line edited":  {"p=$(secret.a)\n", "export p=hunter2\n", []string{"hunter2"}},
		"its indent changed":   {"  p: '$(secret.a)'", "p: 'hunter2' # ours", []string{"hunter2"}},
		"a line like its own":  {"v: $(secret.a)\nv: production", "v: hunter2\nv: production", []string{"hunter2"}},
		"a number put first":   {"p=$(secret.a)\nq=1", "\np=1\np=hunter2\nq=1", []string{"hunter2"}},
		"a key, and an edit":   {"key:\n$(secret.a)\nq=1", "key:\nAAAAAAAA\nBBBBBBBB\nq=2", []string{"AAAAAAAA", "BBBBBBBB"}},
		"signs of a pattern":   {"(.*)[$(secret.a)]", "(.*)[one]", []string{"one"}},
		"other content by now": {"p=$(secret.a)\n", "nothing of ours here\n", nil},
		"a missing file":       {"$(secret.a)", "", nil},
	} {
		keys := "secrets: {a: 'ssm:a'}\nhost: {files: [{path: /a, content: " + strconv.Quote(tc.content) + "}]}"
		cfg, err := config.Merge([]config.Document{{Line: 1, Text: keys}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got := secretsIn(tc.written, cfg.Host.Files[0].Content); !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
