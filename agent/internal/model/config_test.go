package model

import (
	"fmt"
	"math/rand/v2"
	"path"
	"slices"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

const (
	includeURL = "s3://boot/include.yaml"
	managedDir = "/srv"

	// The scripts. Those of onceScripts are named after their kind.
	everyBootScript  = "every-boot"
	postupdateScript = "postupdate"
	checkScript      = "check"
	drainScript      = "drain"
	goodbyeScript    = "goodbye"

	// badVersion ends the version of a config with which the check fails.
	badVersion = "-bad"
)

var onceScripts = []string{"inline", "fetched", "reboots", "fetched-late", "side", "slow", "needs-output"}

// objects are what can be downloaded.
var objects = map[string]string{
	"s3://boot/fetched":           "fetched",
	"s3://boot/fetched-late":      "fetched-late",
	"s3://boot/every-boot":        everyBootScript,
	"s3://boot/postupdate":        postupdateScript,
	"s3://boot/drain":             drainScript,
	"https://files.test/f?ref=v1": "version 1",
	"https://files.test/f?ref=v2": "version 2",
	"s3://boot/one.tar":           "x=one y=one sub/z=one",
	"s3://boot/two.tar":           "x=two w=two",
	"s3://boot/three.tar":         "z=three",
}

// fileEntry is an entry of host.files.
type fileEntry struct {
	path    string
	content string
	source  string
}

func (f fileEntry) isArchive() bool { return strings.HasSuffix(f.source, ".tar") }

func (f fileEntry) String() string {
	if f.source == "" {
		return fmt.Sprintf("{path: %s, content: %q}", f.path, f.content)
	}
	if f.isArchive() {
		return fmt.Sprintf("{path: %s, source: %q, unpack: true}", f.path, f.source)
	}
	return fmt.Sprintf("{path: %s, source: %q}", f.path, f.source)
}

func pick[T string | end](random *rand.Rand, choices ...T) T {
	return choices[random.IntN(len(choices))]
}

// randomFile draws from few paths and few contents, so that entries collide and old values come back.
func randomFile(random *rand.Rand) fileEntry {
	file := fileEntry{path: managedDir + pick(random, "/a", "/b", "/tree/x", "/tree/y", "/tree/sub/z")}
	switch random.IntN(6) {
	case 0:
		file = fileEntry{path: managedDir + "/tree", source: pick(random, "s3://boot/one.tar", "s3://boot/two.tar")}
	case 1:
		file = fileEntry{path: managedDir + "/tree/sub", source: "s3://boot/three.tar"}
	case 2:
		file.source = "https://files.test/f?ref=" + pick(random, "v1", "v2")
	case 3:
		file.content = "password=$(secret.db)"
	default:
		file.content = pick(random, "red", "green")
	}
	return file
}

// nodeConfig is a config as the model understands it. It never changes once it has its digest.
type nodeConfig struct {
	version string
	// included are the files of the include, and own those of the user data above it.
	included []fileEntry
	own      []fileEntry
	scripts  []script
	dbSecret string
	// scriptSecret, if set, is where the variable SECRET comes from.
	scriptSecret string
	frozen       bool
	invalid      bool
	rollsBack    bool
	prunes       bool
	recovers     bool

	digest string
}

func randomConfig(random *rand.Rand) *nodeConfig {
	c := &nodeConfig{version: "v0", dbSecret: "/db-1"}
	for range 6 {
		c = c.changed(random, "v0")
	}
	return c
}

// changed returns a config with a new version and one or two other changes.
func (c *nodeConfig) changed(random *rand.Rand, version string) *nodeConfig {
	next := *c
	next.version = version
	if version != "v0" && random.IntN(6) == 0 {
		next.version += badVersion
	}
	next.rollsBack = c.rollsBack != (random.IntN(5) == 0)
	next.prunes = c.prunes != (random.IntN(5) == 0)
	next.recovers = c.recovers != (random.IntN(5) == 0)
	next.invalid = random.IntN(12) == 0
	next.frozen = random.IntN(20) == 0
	next.scriptSecret = pick(random, "", "", "", "", "", "", "/for-scripts", "/for-scripts", "/missing")
	for range 1 + random.IntN(2) {
		switch random.IntN(6) {
		case 0:
			next.dbSecret = pick(random, "/db-1", "/db-2")
		case 1:
			next.scripts = toggled(random, next.scripts, pick(random, onceScripts...))
			next.scripts = toggled(random, next.scripts, pick(random, onceScripts...))
		case 2, 3:
			next.own = withChange(random, next.own)
		default:
			next.included = withChange(random, next.included)
		}
	}
	next.digest = digestOf(next.include(), next.userData())
	return &next
}

// withChange adds, removes or replaces an entry.
func withChange(random *rand.Rand, files []fileEntry) []fileEntry {
	files = slices.Clone(files)
	if len(files) > 0 && random.IntN(2) == 0 {
		i := random.IntN(len(files))
		files = slices.Delete(files, i, i+1)
	}
	if len(files) < 3 && random.IntN(4) > 0 {
		files = slices.Insert(files, random.IntN(len(files)+1), randomFile(random))
	}
	return files
}

func digestOf(texts ...string) string {
	var docs []config.Document
	for _, text := range texts {
		docs = append(docs, config.Document{Line: 1, Text: text, HasOutputs: true})
	}
	cfg, _ := config.Merge(docs, nil)
	return cfg.Digest()
}

func list[T fileEntry | string](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = fmt.Sprint(item)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

func (c *nodeConfig) include() string {
	return "apiVersion: nodeboot/v1\nhost: {files: " + list(c.included) + "}\n"
}

func (c *nodeConfig) userData() string {
	preinstall := []string{"{name: every-boot, script: 's3://boot/every-boot', every: boot}"}
	var postinstall []string
	for _, s := range c.scripts {
		if s.isLate() {
			postinstall = append(postinstall, s.String())
		} else {
			preinstall = append(preinstall, s.String())
		}
	}
	secrets := "db: 'file:" + c.dbSecret + "'"
	env := "V: " + c.version
	if c.scriptSecret != "" {
		secrets += ", script: 'file:" + c.scriptSecret + "'"
		env += ", SECRET: $(secret.script)"
	}
	lines := []string{
		"apiVersion: nodeboot/v1",
		"include: [" + includeURL + "]",
		"report: [{s3: 's3://boot/status'}]",
		fmt.Sprintf("update: {enabled: %v, rollback: %v, prune: %v}", !c.frozen, c.rollsBack, c.prunes),
		"ready: {timeout: 500ms, checks: [{run: check}]}",
		"secrets: {" + secrets + "}",
		"env: {" + env + "}",
		"host: {files: " + list(c.own) + "}",
		"actions:",
		"  preinstall: " + list(preinstall),
		"  postinstall: " + list(postinstall),
		"  postupdate: [{script: 's3://boot/postupdate'}]",
		"  preterminate: [{script: 's3://boot/drain'}, {run: goodbye}]",
	}
	if c.recovers {
		lines = append(lines, "recovery: {every: 2s, for: 20s, then: poweroff}")
	}
	if c.invalid {
		lines = append(lines, "noSuchKey: 1")
	}
	return strings.Join(lines, "\n")
}

// files returns the managed files of a new node with this config, without the rotation of secrets.
func (c *nodeConfig) files() map[string]string {
	files := map[string]string{}
	for _, entry := range slices.Concat(c.included, c.own) {
		switch {
		case entry.isArchive():
			for _, member := range strings.Fields(objects[entry.source]) {
				name, content, _ := strings.Cut(member, "=")
				files[path.Join(entry.path, name)] = content
			}
		case entry.source != "":
			files[entry.path] = objects[entry.source]
		default:
			files[entry.path] = strings.ReplaceAll(entry.content, "$(secret.db)", canary+c.dbSecret)
		}
	}
	return files
}

func (c *nodeConfig) String() string {
	flags := fmt.Sprintf("frozen %v, invalid %v, rollback %v, prune %v, recovery %v",
		c.frozen, c.invalid, c.rollsBack, c.prunes, c.recovers)
	return fmt.Sprintf("%s (%.13s): files %s + %s, scripts %v, secrets %s %s, %s",
		c.version, c.digest, list(c.included), list(c.own), c.scripts, c.dbSecret, c.scriptSecret, flags)
}
