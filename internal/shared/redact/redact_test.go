package redact

import (
	"log/slog"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestString(t *testing.T) {
	var r Redactor
	r.Add("hunter2")
	r.Add("first line of key\nsecond line of key\n")
	r.Add("a b/c")
	r.AddURL("https://h/p?sig=abc%2Fdef&ref=production")
	for text, want := range map[string]string{
		"plain? yes: a@b":                     "plain? yes: a@b",
		"pw hunter2hunter2.":                  "pw REDACTEDREDACTED.",
		"  second line of key":                "  REDACTED",
		"a+b%2Fc":                             "REDACTED",
		"abc/def in production":               "REDACTED in production",
		`Get "https://h/p?x=1&y=2": refused`:  `Get "https://h/p?REDACTED": refused`,
		"see https://h/p?x=1, then":           "see https://h/p?REDACTED, then",
		"http://u:p@ss@h:1/a@b":               "http://u:REDACTED@h:1/a@b",
		"http://u:one@a,https://u:two@b/?q=1": "http://u:REDACTED@a,https://u:REDACTED@b/?REDACTED",
		"https://h:8443/p?REDACTED":           "https://h:8443/p?REDACTED",
		"is it https://h/p?":                  "is it https://h/p?",
	} {
		if got := r.String(text); got != want {
			t.Errorf("String(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestURLHidesAQueryWithSpaces(t *testing.T) {
	const want = "https://u:REDACTED@h/a b?REDACTED"
	if got := URL("https://u:p@h/a b?x=1 2"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestLogger(t *testing.T) {
	var (
		r   Redactor
		out strings.Builder
	)
	r.Add("hunter2")
	r.Logger(slog.New(slog.NewTextHandler(&out, nil))).With("a", "hunter2").Info("is hunter2", "b", []string{"hunter2"})
	if got := out.String(); strings.Count(got, mark) != 3 || strings.Contains(got, "hunter2") {
		t.Errorf("got %q, want the secret redacted three times", got)
	}
}

func TestWriterPassesOnAPromptAtOnce(t *testing.T) {
	var (
		r   Redactor
		out strings.Builder
	)
	r.Add("hunter2")
	_, _ = r.Writer(&out).Write([]byte("working... hun"))
	if got, want := out.String(), "working... "; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHowAStreamIsSplitChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var r Redactor
		secrets := rapid.SliceOfN(rapid.StringMatching(`[ab:/'][ab:/ \n?'\\]{0,10}[ab"]`), 0, 3).Draw(t, "secrets")
		for _, secret := range secrets {
			r.Add(secret)
		}
		pieces := append([]string{"a", "b", " ", "\n", "://", ":", "/", "?", "@", ".", "'", `\`, "\r"}, secrets...)
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom(pieces)).Draw(t, "text"), "")

		var out strings.Builder
		w := r.Writer(&out)
		for rest := text; rest != ""; {
			n := rapid.IntRange(1, len(rest)).Draw(t, "write")
			_, _ = w.Write([]byte(rest[:n]))
			rest = rest[n:]
		}
		_ = w.Close()
		if want := r.String(text); out.String() != want {
			t.Fatalf("stream gave %q, want %q", out.String(), want)
		}
		for _, secret := range secrets {
			if strings.Contains(out.String(), secret) {
				t.Fatalf("%q is left in %q", secret, out.String())
			}
		}
	})
}
