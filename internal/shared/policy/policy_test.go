package policy

import (
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

const header = "apiVersion: nodeboot/v1\n"

// check wants no error for "", and else a refusal with these words.
func check(t *testing.T, name string, err error, words string) {
	t.Helper()
	isRefused := bootstrap.HasReason(err, bootstrap.Untrusted) && strings.Contains(err.Error(), words)
	if words == "" && err != nil || words != "" && !isRefused {
		t.Errorf("%s: got %v, want %q", name, err, words)
	}
}

func TestWhatDamagesAPolicy(t *testing.T) {
	const start = header + "kind: Policy\n"
	key := keys.New("release")
	for text, words := range map[string]string{
		key.Policy(): "",
		"\ufeff" + strings.ReplaceAll(key.Policy(), "\n", "\r\n"):  "",
		"# a\r" + strings.ReplaceAll(key.Policy(), "\n", "\r"):     "",
		start + "sources: s3://a":                                  "",
		start:                                                      "needs",
		start + "signers:":                                         "signers: is empty",
		start + "signers: ['']":                                    "is not a public key",
		start + "sources: []":                                      "sources: is empty",
		start + "sources: ['s3://a/*']":                            "takes no pattern",
		start + "enforce: {evn: {}}":                               `unknown key "evn"`,
		start + "enforce: {include: [/a]}":                         "takes nothing from another",
		header + "sources: s3://a":                                 "kind",
		"apiVersion: nodeboot/v2\nkind: Policy":                    "this release reads",
		key.Policy() + "---\n" + key.Policy():                      "must hold one document",
		key.Policy() + "signers: []":                               "already set",
		key.Policy() + "enforce: {network: {trust: ['s3://a/b']}}": "is not pinned",
	} {
		p := Parse("policy.yaml", []byte(text))
		check(t, text, p.Damage, words)
		if p.Damage != nil && (!p.NeedsSignatures() || len(p.Signers) > 0 || p.Sources == nil) {
			t.Errorf("%s: got %+v, want a damaged policy to allow no key and no URL", text, p)
		}
	}
}

var noon = time.Date(2030, 1, 31, 12, 0, 0, 0, time.UTC)

// text is signed some hours after noon, and lasts two.
func text(body string, hours time.Duration) signature.Verified {
	signed := noon.Add(hours * time.Hour)
	return signature.Verified{Body: body, Claims: signature.Claims{Signed: signed, Expires: signed.Add(2 * time.Hour)}}
}

func historyOf(texts ...signature.Verified) (h History) {
	for _, v := range texts {
		h = append(h, SeenOf(v))
	}
	return h
}

func TestCheckAgeAtNoon(t *testing.T) {
	for name, tc := range map[string]struct {
		had   History
		found signature.Verified
		words string
	}{
		"the first":                    {nil, text("a", -1), ""},
		"the first, expired":           {nil, text("a", -2), "has expired"},
		"a later one":                  {historyOf(text("a", -1)), text("b", 0), ""},
		"another of the same time":     {historyOf(text("a", -1)), text("b", -1), ""},
		"an earlier one":               {historyOf(text("a", 0)), text("b", -1), "is older"},
		"the same, signed earlier":     {historyOf(text("a", 0)), text("a", -1), "is older"},
		"the one that it has, expired": {historyOf(text("a", -5)), text("a", -5), ""},
		"a later one, expired":         {historyOf(text("a", -5)), text("b", -4), "has expired"},
		"the older of its two parts":   {historyOf(text("a", -1), text("b", 0)), text("a", -1), ""},
		"after one from the future":    {historyOf(text("a", 1)), text("b", 0), "is older"},
		"one from a wrong clock":       {nil, text("a", 25), "in the future"},
		"one from the future":          {nil, text("a", 1), ""},
	} {
		check(t, name, tc.had.CheckAge(Input{}, tc.found, noon), tc.words)
	}
}

func TestCheckNext(t *testing.T) {
	older, newer := text("a", -1), text("b", 0)
	for name, tc := range map[string]struct {
		had, next History
		words     string
	}{
		"never any":              {nil, nil, ""},
		"the first":              {nil, historyOf(older), ""},
		"none any more":          {historyOf(older), nil, "has none now"},
		"without its newer part": {historyOf(older, newer), historyOf(older), "has lost"},
		"without its older part": {historyOf(older, newer), historyOf(newer), "has lost"},
		"in another order":       {historyOf(older, newer), historyOf(newer, older), "another order"},
		"one of them twice":      {historyOf(older, newer), historyOf(older, newer, older), "another order"},
		"the same":               {historyOf(older, newer), historyOf(older, newer), ""},
		"another, and older":     {historyOf(newer), historyOf(older), "is older"},
		"signed anew as one":     {historyOf(older, newer), historyOf(text("c", 1)), ""},
		"one part signed anew":   {historyOf(older, newer), historyOf(text("c", 1), newer), ""},
	} {
		check(t, name, tc.had.CheckNext(Input{}, tc.next), tc.words)
	}
}

func TestCheckPins(t *testing.T) {
	sum := strings.Repeat("a", 64)
	for _, tc := range []struct {
		location      config.Text
		script, words string
	}{
		{"", "'s3://a/b'", "it has no sha256"},
		{"", "'s3://a/b?versionId=1'", "it has no sha256"},
		{"", "'s3://a/b', sha256: " + sum, ""},
		{"", "'s3://a/$(tag.a)', sha256: 'sha256:" + sum + "'", ""},
		{"", "'s3://a/b', sha256: '$(tag.a:-" + sum + ")'", "is a reference"},
		{"", "'git::https://a/b//c?ref=main'", "not a whole commit id"},
		{"", "'git::https://a/b//c?ref=$(tag.a)'", "not a whole commit id"},
		{"", "'git::https://a/b//c?ref=" + sum[:40] + "'", ""},
		{"", "/opt/a", ""},
		{"", "/opt/$(instance.arch)", ""},
		{"", "/opt/$(tag.a)", "could make it any file"},
		{"", "/opt/$(node.pool)", "could make it any file"},
		{"/etc/nodeboot/a.yaml", "a.sh", ""},
		{"s3://a/b.yaml", "a.sh", "it has no sha256"},
	} {
		docs, _, _ := config.Split("a.yaml", tc.location, []byte(header+"actions: {preinstall: [{script: "+tc.script+"}]}"))
		check(t, tc.script, CheckPins(config.SourcesOf(docs)), tc.words)
	}
}
