package loader

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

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
		in := input{from: fromSource, name: source, source: source}
		content, err := v.split(in, data)
		for _, doc := range content.Documents {
			texts = append(texts, strings.TrimLeft(doc.Text, "\n"))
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
		switch {
		case err != nil && texts == nil:
			refused++
		case !slices.Equal(texts, wantTexts) || !seen.Equal(wantSeen):
			t.Fatalf("got %q (error %v) from\n%s", texts, err, changed)
		case parsedWhole(changed) != parsedWhole(signed):
			t.Fatalf("it counts, and means something else where it is pinned:\n%s", changed)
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

// parsedWhole identifies the config that a text comes to with its signature left on.
func parsedWhole(data []byte) string {
	docs, _, _ := config.Split("", "", data)
	cfg, _ := config.Merge(docs, nil)
	return cfg.Digest()
}

// BenchmarkVerify reads one document without a policy and with one, in turn, and reports the median difference.
func BenchmarkVerify(b *testing.B) {
	ecdsaKey, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rsaKey, _ := rsa.GenerateKey(rand.Reader, 4096)
	signers := map[string]ssh.Signer{"Ed25519": keys.New("release").Private}
	signers["P-256"], _ = ssh.NewSignerFromKey(ecdsaKey)
	signers["RSA-4096"], _ = ssh.NewSignerFromKey(rsaKey)
	step := "    - {script: 's3://boot/a.sh', sha256: " + strings.Repeat("a", 64) + "}\n"
	for _, kind := range slices.Sorted(maps.Keys(signers)) {
		key := keys.Key{Signer: signature.Signer{Key: signers[kind].PublicKey()}, Private: signers[kind]}
		allowed := policy.Parse("policy.yaml", []byte(key.Policy()))
		for _, scripts := range []int{10, 150} {
			data := []byte(key.Sign("apiVersion: nodeboot/v1\nactions:\n  preinstall:\n" + strings.Repeat(step, scripts)))
			b.Run(fmt.Sprint(kind, "/", scripts, "-scripts"), func(b *testing.B) {
				var added []time.Duration
				for b.Loop() {
					added = append(added, timeToRead(b, allowed, data)-timeToRead(b, policy.Policy{}, data))
				}
				slices.Sort(added)
				b.ReportMetric(added[len(added)/2].Seconds()*1000, "added-ms")
			})
		}
	}
}

func timeToRead(b *testing.B, p policy.Policy, data []byte) time.Duration {
	began := time.Now()
	content, err := newVerifier(p, "", nil).split(input{from: fromUserData}, data)
	if err != nil || len(content.Documents) != 1 {
		b.Fatalf("got %d documents (error %v), want one", len(content.Documents), err)
	}
	return time.Since(began)
}
