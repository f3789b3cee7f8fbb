package config

import (
	"strings"
	"testing"
)

func TestWhichSourcesAreRelativeOrUnpinned(t *testing.T) {
	digest := "sha256: " + strings.Repeat("a", 64)
	for keys, want := range map[string]struct{ relative, unpinned bool }{
		"actions: {preinstall: [{run: 'true'}, {script: /opt/a.sh}]}":                           {false, false},
		"actions: {preterminate: [{script: 's3://b/a.sh', " + digest + "}]}":                    {false, false},
		"host: {files: [{path: /a, source: 'git::https://g.test/r?ref=" + digest[8:48] + "'}]}": {false, false},
		"host: {mounts: [{source: 'server:/', path: /home, type: nfs4}]}":                       {false, false},
		"actions: {postupdate: [{script: 's3://b/a.sh'}]}":                                      {false, true},
		"actions: {preinstall: [{script: 's3://b/a.sh', when: {tag.gpu: 'true'}}]}":             {false, true},
		"host: {files: [{path: /a, source: 'git::https://g.test/r?ref=main'}]}":                 {false, true},
		"include: ['s3://b/$(tag.pool).yaml']":                                                  {false, true},
		"network: {trust: ['https://ca.test/ca.pem']}":                                          {false, true},
		"kubernetes: {manifests: [['s3://b/m.yaml']]}":                                          {false, true},
		"host: {registries: [{host: r.test, ca: 's3://b/ca.pem'}]}":                             {false, true},
		"actions: {preinstall: [{script: a.sh, " + digest + "}]}":                               {true, false},
		"include: [{source: $(secret.url), " + digest + "}]":                                    {false, false},
		"include: [other.yaml]": {true, true},
	} {
		docs := []Document{{Name: "f", Line: 1, Location: "s3://b/f.yaml", Text: keys}}
		relative, unpinned := RelativeSources(docs), UnpinnedSources(docs)
		if (relative != nil) != want.relative || (unpinned != nil) != want.unpinned {
			t.Errorf("%s: got %v and %v, want %+v", keys, relative, unpinned, want)
		}
	}
}
