package main

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/testing/keys"
)

// These tests are of a new node whose policy has signers. signed_update_test.go has one that is running.

var (
	releaseKey  = keys.New("release")
	strangerKey = keys.New("stranger")
)

// newGuarded has a policy with one signer, and its webhook in the image.
func newGuarded(t *testing.T) *trial {
	n := newTrial(t, "")
	n.write(layout.Policy, releaseKey.Policy())
	n.write(layout.ConfigDir+"/report.yaml", header+webhook)
	n.Instance.Remove("user-data")
	return n
}

func signed(n *trial, keys string) string { return releaseKey.Sign(n.fill(header + keys)) }

func configureSigned(n *trial, keys string) { n.Instance.Set("user-data", signed(n, keys)) }

// tracing returns the keys of a script that writes a word to the trace.
func tracing(word string) string {
	return "actions: {preinstall: [{run: echo " + word + " >>$TRACE}]}\n"
}

// pinned stores an object, and returns its URL followed by the key that pins it.
func pinned(n *trial, name, content string) string {
	n.Put(name, []byte(n.fill(content)))
	return fmt.Sprintf("'s3://boot/%s', sha256: %x", name, sha256.Sum256([]byte(n.fill(content))))
}

// refuses boots a node that must fail before any script runs.
func refuses(n *trial, words ...string) {
	n.t.Helper()
	n.exits(1, "run")
	n.failed(bootstrap.Untrusted, words...)
	n.ran("")
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return packed.String()
}

func inMIME(parts ...string) string {
	text := "Content-Type: multipart/mixed; boundary=B\nMIME-Version: 1.0\n"
	for _, part := range parts {
		text += "\n--B\nContent-Type: application/vnd.nodeboot.config+yaml\n\n" + part
	}
	return text + "\n--B--\n"
}

func withCRLF(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") }

var wrappings = map[string]func(string) string{
	"plain":             func(text string) string { return text },
	"no last line end":  strings.TrimSpace,
	"CRLF":              withCRLF,
	"BOM":               func(text string) string { return "\ufeff" + text },
	"base64":            inBase64,
	"gzip":              gzipped,
	"gzip in base64":    func(text string) string { return inBase64(gzipped(text)) },
	"MIME":              func(text string) string { return inMIME("#cloud-config\n{}", text) },
	"MIME with CRLF":    func(text string) string { return withCRLF(inMIME(text)) },
	"base64 in MIME":    func(text string) string { return gzipped(inMIME(inBase64(text))) },
	"an indent":         func(text string) string { return "    " + strings.ReplaceAll(text, "\n", "\n    ") },
	"the CDK's shebang": func(text string) string { return "#!/bin/bash\n" + text },
	"blank lines above": func(text string) string { return "\n \n" + text },
	"a Markdown fence":  func(text string) string { return "```yaml\n" + text + "```\n" },
	"UTF-16": func(text string) string {
		encoded, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(withCRLF(text))
		return encoded
	},
	"cloud-init's archive": func(text string) string {
		content, _ := json.Marshal(text)
		return "#cloud-config-archive\n- content: " + string(content) + "\n"
	},
}

func TestUserDataCountsInEachWrappingOnlyAsItWasSigned(t *testing.T) {
	for name, wrap := range wrappings {
		t.Run(name, func(t *testing.T) {
			n := newGuarded(t)
			good := signed(n, tracing("good"))
			n.Instance.Set("user-data", wrap(header+tracing("evil")))
			refuses(n, "user-data", "is not signed", "nodebootctl userdata --key KEY CONFIG")
			n.Instance.Set("user-data", wrap(strings.Replace(good, "good", "evil", 1)))
			n.exits(1, "run", "--retry")
			n.failed(bootstrap.Untrusted, "has changed since it was signed")
			n.Instance.Set("user-data", wrap(good))
			n.exits(0, "run", "--retry")
			n.ran("good")
		})
	}
}

func TestEachRefusalNamesTheDocumentTheFaultAndTheFix(t *testing.T) {
	const evil = header + "actions: {preinstall: [{run: echo evil >>$TRACE}]}\n"
	good := releaseKey.Sign(header + tracing("good"))
	hourAgo := time.Now().Add(-time.Hour)
	for name, tc := range map[string]struct {
		text  string
		words []string
	}{
		"unsigned": {evil, []string{"is not signed"}},
		"no YAML":  {"#!/bin/sh\necho evil >>$TRACE", []string{"is not signed"}},
		"an unknown key": {
			strangerKey.Sign(evil),
			[]string{"unknown key " + strangerKey.Fingerprint(), "release (" + releaseKey.Fingerprint() + ")"},
		},
		"a second document after it": {good + "---\n" + evil, []string{"text follows the signature"}},
		"more keys after it":         {good + "env: {BASH_ENV: /evil}\n", []string{"text follows the signature"}},
		"a document before it":       {evil + "---\n" + good, []string{"has changed"}},
		"two signed texts in one":    {good + "---\n" + good, []string{"has changed"}},
		"an unsigned part beside it": {inMIME(good, evil), []string{"[2] is not signed"}},
		"a signature cut short":      {good[:len(good)-60], []string{"damaged signature"}},
		"expired": {
			releaseKey.SignWith(evil, signature.Claims{Signed: hourAgo, Expires: hourAgo.Add(time.Minute)}),
			[]string{"has expired at", "--expires"},
		},
		"from a wrong clock": {
			releaseKey.SignWith(evil, signature.Claims{Signed: time.Now().AddDate(1, 0, 0)}),
			[]string{"is dated in the future", "clock"},
		},
		"for another URL": {
			releaseKey.SignWith(evil, signature.Claims{Signed: hourAgo, For: "s3://boot/test.yaml"}),
			[]string{"signed for another source, s3://boot/test.yaml", "--for s3://boot/v.yaml"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := newGuarded(t)
			configureSigned(n, "include: [s3://boot/v.yaml]\n"+tracing("parent"))
			n.Put("v.yaml", []byte(tc.text))
			refuses(n, append(tc.words, "s3://boot/v.yaml", "sign --key KEY CONFIG --for s3://boot/v.yaml")...)
		})
	}
}

func TestEveryKindOfSourceMustBePinned(t *testing.T) {
	for name, keys := range map[string]string{
		"a script":            "actions: {preinstall: [{script: 's3://boot/a'}]}",
		"a teardown script":   "actions: {preterminate: [{script: 's3://boot/a'}]}",
		"a file":              "host: {files: [{path: /a, source: 's3://boot/a'}]}",
		"a CA":                "network: {trust: ['s3://boot/a']}",
		"a manifest":          "kubernetes: {credentials: {kubeconfig: /k}, manifests: ['s3://boot/a']}",
		"a branch":            "host: {files: [{path: /a, source: 'git::@ORIGIN@/a.git?ref=main'}]}",
		"for other nodes":     "actions: {preinstall: [{script: 's3://boot/a', when: {instance.type: none}}]}",
		"a digest from a tag": "actions: {preinstall: [{script: 's3://boot/a', sha256: $(tag.sum)}]}",
		"a path from a tag":   "actions: {preinstall: [{script: '/opt/$(tag.sum)'}]}",
	} {
		t.Run(name, func(t *testing.T) {
			n := newGuarded(t)
			n.Put("a", []byte("echo evil >>$TRACE"))
			n.Instance.Set("meta-data/tags/instance/sum", fmt.Sprintf("%x", sha256.Sum256(n.Get("a"))))
			configureSigned(n, keys)
			refuses(n, "user-data:2:", "is not pinned", "nodebootctl lock CONFIG")
			checkCount(t, "requests for it", n.Requests("/boot/a"), 0)
		})
	}
}

func TestTheImagesOwnDocumentsNeedPinsToo(t *testing.T) {
	n := newGuarded(t)
	n.write(layout.ConfigDir+"/a.yaml", header+"actions: {preinstall: [{script: 's3://boot/a'}]}")
	refuses(n, "a.yaml:2:", "is not pinned")
}

func TestAChainOfDocumentsAndWhatTheStatusSaysOfIt(t *testing.T) {
	n := newGuarded(t)
	script := pinned(n, "a.sh", "echo script >>$TRACE")
	inner := pinned(n, "inner.yaml", header+"actions: {preinstall: [{script: "+script+"}]}")
	n.Put("v.yaml", []byte(signed(n, "include: [{source: "+inner+"}]")))
	n.write("/etc/nodeboot/extra.yaml", header+tracing("image"))
	configureSigned(n, "include: [s3://boot/v.yaml, /etc/nodeboot/extra.yaml]")
	n.exits(0, "run")
	n.ran("script image")
	var got []string
	for _, doc := range n.reported(bootstrap.Ready).Documents {
		source := strings.TrimPrefix(doc.Source, string(n.root))
		got = append(got, strings.TrimSpace(fmt.Sprint(source, " ", doc.Trust, " ", doc.Signature.Name)))
	}
	checkEqual(t, "the documents", strings.Join(got, ", "), "/etc/nodeboot/config.d/report.yaml image, "+
		"s3://boot/inner.yaml pinned, s3://boot/v.yaml signed release, /etc/nodeboot/extra.yaml image, "+
		"user-data signed release, /etc/nodeboot/policy.yaml image")
	contains(t, n.exits(0, "status"), "user-data: signed by release ("+releaseKey.Fingerprint()+")", "inner.yaml: pinned")
	n.idles(0)
	n.reboot("second")
	n.exits(0, "run")
	n.idles(0)
}

func TestAPinnedSourceThatHasChangedRunsNothing(t *testing.T) {
	for name, keys := range map[string]string{
		"a script":   "actions: {preinstall: [{script: %s}]}",
		"an include": "include: [{source: %s, optional: true}]",
		"a file":     "host: {files: [{path: /a, source: %s}]}",
		"an archive": "host: {files: [{path: /a, source: %s, unpack: true}]}",
	} {
		t.Run(name, func(t *testing.T) {
			n := newGuarded(t)
			configureSigned(n, fmt.Sprintf(keys, pinned(n, "a", "good")))
			n.Put("a", plainTar(t, "evil", "echo evil >>$TRACE"))
			refuses(n, "s3://boot/a", "has changed", "nodebootctl lock --update")
			checkEqual(t, "the files", n.read("/a")+n.read("/a/evil"), "")
		})
	}
}

func TestAWebPageInAScriptsPlaceIsUntrustedUnlessItWasPinned(t *testing.T) {
	n := newGuarded(t)
	const page = "<!DOCTYPE html><html>Sign in</html>"
	configureSigned(n, "actions: {preinstall: [{script: "+pinned(n, "a", page)+"}]}")
	n.exits(1, "run")
	n.failed(bootstrap.DownloadFailed, "web page")
	n.Put("a", []byte(page+"!"))
	n.exits(1, "run", "--retry")
	n.failed(bootstrap.Untrusted, "has changed")
}

func TestARelativeSourceOfASignedIncludeMustBePinned(t *testing.T) {
	n := newGuarded(t)
	configureSigned(n, "include: [s3://boot/v.yaml]")
	n.Put("v.yaml", []byte(signed(n, "actions: {preinstall: [{script: a.sh}]}")))
	refuses(n, "s3://boot/v.yaml:2:", "a.sh is not pinned")
}

func TestAConfigFromTheCommandLineMustBeSigned(t *testing.T) {
	n := newGuarded(t)
	const evil = header + "actions: {preinstall: [{run: echo evil >>$TRACE}]}\n"
	n.Put("v.yaml", []byte(evil))
	n.write("/etc/evil.yaml", evil)
	n.write("/etc/nodeboot.yaml", evil)
	for _, source := range []string{
		n.write("local.yaml", evil), "s3://boot/v.yaml", n.Origin + "/v.yaml",
		n.root.Path("/etc/nodeboot") + "/../evil.yaml", n.root.Path("/etc/nodeboot.yaml"),
	} {
		n.exits(1, "run", "--retry", "--config", source)
		n.failed(bootstrap.Untrusted, "is not signed")
	}
	pipe := func(text string, want int) {
		cmd := exec.CommandContext(t.Context(), "nodeboot", "run", "--retry", "--config", "-")
		cmd.Env = n.env
		cmd.Stdin = strings.NewReader(text)
		must(t, cmd.Start())
		n.wait(cmd, want)
	}
	pipe(evil, 1)
	n.failed(bootstrap.Untrusted, "stdin is not signed")
	pipe(signed(n, tracing("good")), 0)
	contains(t, n.exits(1, "update", "--force", "--config", "s3://boot/v.yaml"), "is not signed")
	n.ran("good")
}

func TestSignedUserDataMayBeTriedFromAFileAndNotFromAURL(t *testing.T) {
	n := newGuarded(t)
	text := releaseKey.SignWith(header+tracing("good"), signature.Claims{Signed: time.Now(), For: "user-data"})
	n.Put("v.yaml", []byte(text))
	contains(t, n.exits(1, "run", "--dry-run", "--config", "s3://boot/v.yaml"), "another source", "--for s3://boot/v.yaml")
	n.exits(0, "run", "--config", n.write("user-data", text))
	n.ran("good")
}

func TestADocumentBehindCloudInitsIncludeMustBeSigned(t *testing.T) {
	n := newGuarded(t)
	const list = "#include\n@ORIGIN@/v.yaml\n"
	n.Instance.Set("user-data", n.fill(list))
	n.write("/var/lib/cloud/instance/user-data.txt", list)
	n.write("/var/lib/cloud/instance/user-data.txt.i", header+tracing("copy"))
	n.publish(tracing("evil"))
	refuses(n, "/v.yaml is not signed")
	n.Put("v.yaml", []byte(signed(n, tracing("good"))))
	n.exits(0, "run", "--retry")
	n.ran("good")
}

func TestADocumentBehindAnIncludeListIsSignedForItsURL(t *testing.T) {
	n := newGuarded(t)
	list := n.write("user-data", "#include\n@ORIGIN@/v.yaml\n")
	publish := func(source string) {
		claims := signature.Claims{Signed: time.Now(), For: source}
		n.Put("v.yaml", []byte(releaseKey.SignWith(header+tracing("good"), claims)))
	}
	publish("user-data")
	n.exits(1, "run", "--config", list)
	n.failed(bootstrap.Untrusted, "is signed for another source", "--for "+n.Origin+"/v.yaml")
	publish(n.Origin + "/v.yaml")
	n.exits(0, "run", "--retry")
	n.ran("good")
}

func TestAnIncludeListRunsNoGit(t *testing.T) {
	n := newGuarded(t)
	n.Instance.Set("user-data", n.fill("#include\ngit::@ORIGIN@/evil.git//a.yaml\n"))
	refuses(n, "git is not run")
	checkCount(t, "requests", n.Requests("evil"), 0)
}

func TestAConfigURLThatHoldsSomethingElseIsRefused(t *testing.T) {
	n := newGuarded(t)
	n.Put("v.yaml", []byte("junk"))
	n.exits(1, "run", "--config", "s3://boot/v.yaml")
	n.failed(bootstrap.Untrusted, "s3://boot/v.yaml is not signed")
}

func TestAURLWithASecretIsSignedForWithoutIt(t *testing.T) {
	n := newGuarded(t)
	n.write("/token", "CANARY-token")
	withPassword := strings.Replace(n.Origin, "//", "//user:$(secret.token)@", 1)
	configureSigned(n, "secrets: {token: 'file:/token'}\ninclude: ['"+withPassword+"/v.yaml?a=$(secret.token)']")
	publish := func(source string) {
		claims := signature.Claims{Signed: time.Now(), For: source}
		n.Put("v.yaml", []byte(releaseKey.SignWith(header+tracing("good"), claims)))
	}
	publish("user-data")
	refuses(n, "--for "+n.Origin+"/v.yaml\n")
	publish(n.Origin + "/v.yaml")
	n.exits(0, "run", "--retry")
	n.ran("good")
	omits(t, n.everything(layout.LogDir, layout.StateDir), "CANARY")
}

func TestAzuresCustomDataMustBeSigned(t *testing.T) {
	n := newGuarded(t)
	onAzureWith(n, "")
	n.write("/var/lib/cloud/instance/user-data.txt", header+tracing("evil"))
	refuses(n, "custom-data is not signed")
}

func TestATagCannotSteerAnIncludeToAnotherDocument(t *testing.T) {
	for tag, words := range map[string]string{
		"unsigned": "s3://boot/unsigned.yaml is not signed",
		"copied":   "signed for another source, s3://boot/debug.yaml",
	} {
		t.Run(tag, func(t *testing.T) {
			n := newGuarded(t)
			configureSigned(n, "include: [{source: 's3://boot/$(tag.pool).yaml', optional: true}]")
			n.Instance.Set("meta-data/tags/instance/pool", tag)
			n.Put("unsigned.yaml", []byte(header+tracing("evil")))
			claims := signature.Claims{Signed: time.Now(), For: "s3://boot/debug.yaml"}
			n.Put("copied.yaml", []byte(releaseKey.SignWith(header+tracing("debug"), claims)))
			refuses(n, words)
		})
	}
}

func TestADigestFromATagPinsNoInclude(t *testing.T) {
	n := newGuarded(t)
	configureSigned(n, "include: [{source: 's3://boot/v.yaml', sha256: $(tag.sum)}]")
	n.publish(tracing("evil"))
	n.Instance.Set("meta-data/tags/instance/sum", fmt.Sprintf("%x", sha256.Sum256(n.Get("v.yaml"))))
	refuses(n, "s3://boot/v.yaml is not signed")
}

func TestNothingOfARefusedDocumentTakesEffect(t *testing.T) {
	const evil = header + `report: [{webhook: '@ORIGIN@/evil?$(secret.key)'}]
secrets: {key: "file:/key"}
network: {proxy: {https: '@S3@'}}
include: ['@ORIGIN@/evil.yaml']
`
	for name, text := range map[string]string{
		"unsigned":              evil,
		"broken, with a report": evil + "env: {unclosed",
		"signed and not pinned": releaseKey.Sign(evil + "actions: {preinstall: [{script: '@ORIGIN@/evil.sh'}]}"),
	} {
		t.Run(name, func(t *testing.T) {
			n := newGuarded(t)
			n.write("/key", "CANARY")
			if signature.Has(text) {
				text = releaseKey.Sign(n.fill(text))
			}
			n.Instance.Set("user-data", n.fill(text))
			refuses(n)
			n.exits(0, "update")
			n.exits(1, "doctor")
			n.exits(0, "teardown")
			checkCount(t, "requests that it asks for", slices.Concat(n.Requests("evil"), n.Requests("CONNECT")), 0)
			omits(t, n.everything(layout.StateDir), "/evil?")
		})
	}
}

func TestTheReportersOfDocumentsThatCountHearOfOneThatDoesNot(t *testing.T) {
	n := newTrial(t, "")
	n.write(layout.Policy, releaseKey.Policy())
	reporter := pinned(n, "report.yaml", header+webhook)
	configureSigned(n, "include: [s3://boot/v.yaml, {source: "+reporter+"}]")
	n.publish(tracing("evil"))
	refuses(n, "s3://boot/v.yaml is not signed")
}

func TestEitherOfTwoSignersIsEnough(t *testing.T) {
	n := newGuarded(t)
	next := keys.New("next")
	n.write(layout.Policy, fmt.Sprintf("%skind: Policy\nsigners: [%q, %q]", header, releaseKey.Signer, next.Signer))
	configureSigned(n, "include: [s3://boot/v.yaml]")
	n.Put("v.yaml", []byte(next.Sign(header+tracing("next"))))
	n.exits(0, "run")
	n.ran("next")
}

func TestWithoutAPolicyASignatureIsAComment(t *testing.T) {
	n := newTrial(t, "")
	hourAgo := time.Now().Add(-time.Hour)
	claims := signature.Claims{Signed: hourAgo, Expires: hourAgo, For: "s3://elsewhere/a"}
	text := strangerKey.SignWith(n.fill(header+webhook+tracing("one")), claims)
	n.Instance.Set("user-data", strings.Replace(text, "one", "two", 1)+"---\n"+header+tracing("three"))
	n.exits(0, "run")
	n.ran("two three")
	omits(t, string(n.Controller.Latest("").Body), "trust", "signature")
}
