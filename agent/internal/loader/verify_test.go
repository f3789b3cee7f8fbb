package loader

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

func TestADocumentWithAnyOneByteChangedIsRefusedOrMeansTheSame(t *testing.T) {
	t.Parallel()
	const source = "s3://boot/a.yaml"
	key := keys.New("release")
	allowed := policy.Parse("policy.yaml", []byte(key.Policy()))
	claims := signature.Claims{Signed: time.Unix(1e9, 0), Expires: time.Unix(1e10, 0), For: source}
	signed := []byte(key.SignWith("apiVersion: nodeboot/v1\nenv: {A: ö}\n", claims))
	// meaning has the texts that would be parsed, and what the node would remember of their signature.
	meaning := func(data []byte) (texts []string, seen policy.History, err error) {
		v := newVerifier(allowed, "", nil)
		in := input{from: fromSource, name: source, source: source, history: source, isInclude: true}
		content, err := v.split(in, data)
		for _, doc := range content.Documents {
			texts = append(texts, doc.Text)
		}
		return texts, v.after[historyKey(source)], err
	}
	wantTexts, wantSeen, err := meaning(signed)
	if err != nil || len(wantTexts) != 1 {
		t.Fatalf("got %q (error %v), want the signed document", wantTexts, err)
	}
	refused := 0
	check := func(changed []byte) {
		texts, seen, err := meaning(changed)
		if err != nil && texts == nil {
			refused++
		} else if !slices.Equal(texts, wantTexts) || !seen.Equal(wantSeen) {
			t.Fatalf("got %q (error %v) from\n%s", texts, err, changed)
		}
	}
	for at := range signed {
		check(slices.Delete(slices.Clone(signed), at, at+1))
		for _, inserted := range []byte("\n\r #-a\x00") {
			check(slices.Insert(slices.Clone(signed), at, inserted))
		}
		for value := range 256 {
			changed := slices.Clone(signed)
			changed[at] = byte(value)
			check(changed)
		}
	}
	t.Logf("%d changes of %d bytes were refused", refused, len(signed))
}

// BenchmarkVerify reads and merges one document with pinned scripts, with a policy and without.
func BenchmarkVerify(b *testing.B) {
	key := keys.New("release")
	step := "    - {script: 's3://boot/a.sh', sha256: " + strings.Repeat("a", 64) + "}\n"
	policies := map[string]policy.Policy{"without": {}, "with": policy.Parse("policy.yaml", []byte(key.Policy()))}
	for size, steps := range map[string]int{"1KB": 10, "16KB": 150} {
		data := []byte(key.Sign("apiVersion: nodeboot/v1\nactions:\n  preinstall:\n" + strings.Repeat(step, steps)))
		for name, p := range policies {
			b.Run(size+"/"+name, func(b *testing.B) {
				for b.Loop() {
					content, err := newVerifier(p, "", nil).split(input{from: fromUserData}, data)
					if _, invalid := config.Merge(content.Documents, nil); err != nil || invalid != nil {
						b.Fatal(err, invalid)
					}
				}
			})
		}
	}
}
