package config_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/nodeboot/nodeboot/agent/config"
)

const (
	clusterStart = "apiVersion: nodeboot/v1\nkind: Cluster\nname: batch\n"
	eksKeys      = "eks: {role: 'arn:aws:iam::123456789012:role/eks', subnets: [subnet-a, subnet-b]}\n"
	gkeKeys      = "gke: {project: acme, region: us-central1}\n"
	aksKeys      = "aks: {subscription: s, resourceGroup: g, region: westeurope}\n"
	eksRole      = "role: 'arn:aws:iam::123456789012:role/node'"
)

func parseCluster(text string) (*config.ClusterFile, error) {
	variables := map[string]string{"SIZE": "3", "EMPTY": "", "TRICKY": "$(env.SIZE)", "BOTH": "outside"}
	return config.ParseCluster("dir/c.yaml", []byte(text), func(name string) (string, bool) {
		value, isSet := variables[name]
		return value, isSet
	})
}

func TestEachMistakeInAClusterFileHasItsPlace(t *testing.T) {
	pool := func(keys string) string { return "pools:\n- {name: a, type: t, " + keys + "}" }
	for keys, want := range map[string]string{
		"":                                  "1:1: the document: needs eks or gke or aks or kubeconfig",
		"kubeconfig: k\n" + eksKeys:         "4:13: kubeconfig: cannot be combined with eks",
		"kubeconfig: ~/.kube/config":        "4:13: path: ~ is not expanded",
		"kubeconfig: https://a/k":           "4:13: path: must be a path, not a URL",
		"kubeconfig: k\nmanifest: []":       `5:1: unknown key "manifest": did you mean "manifests"?`,
		"kubeconfig: k\nmanifests: [[]]":    "5:13: manifests: a stage is empty",
		"kubeconfig: k\n" + pool("size: 1"): "6:1: pools: need eks, gke or aks",
		"kubeconfig: $(env.UNSET)":          "4:13: path: $(env.UNSET): it is set neither under env nor in the environment",
		"kubeconfig: $(secret.a)":           "4:13: path: $(secret.a): a cluster has $(env.NAME)",
		"kubeconfig: $(object.a/b#address)": "4:13: path: $(object.a/b#address): an object's value can be used only",

		"eks: {subnets: [subnet-a]}":                                     "4:6: eks: needs role to create the cluster",
		"attach: true\neks: {role: admin}":                               `5:13: role: "admin" is not the ARN of a role`,
		"attach: true\neks: {subnets: [vpc-1]}":                          `5:17: subnets: "vpc-1" is not an id`,
		"attach: true\neks: {version: latest}":                           `5:16: version: "latest" is not a version`,
		"attach: true\neks: {serviceCIDR: 1.0.0.1/8}":                    `5:20: serviceCIDR: "1.0.0.1/8" is not the start`,
		"attach: true\neks: {tags: {nodeboot-managed: a}}":               "5:14: tags: keys that start with nodeboot-",
		"attach: true\neks: {private: true, authorizedCIDRs: 1.0.0.0/8}": "5:39: authorizedCIDRs: limits the public endpoint",
		"attach: true\ngke: {project: a/b, region: r}":                   `5:16: project: "a/b" is not a valid name`,
		"attach: true\ngke: {project: a, region: r, tags: {Team: a}}":    "5:37: tags: GKE takes",
		gkeKeys: "4:6: gke: creates no cluster without a pool",

		eksKeys + pool("size: 1"):                                     "6:3: pools: needs role",
		eksKeys + pool("size: 1, config: n.yaml, "+eksRole):           "6:39: config: applies only together with image",
		gkeKeys + pool("spot: true"):                                  "6:3: pools: needs size or max",
		gkeKeys + pool("size: -1"):                                    `6:28: size: "-1" is not an integer`,
		gkeKeys + pool("size: 9, max: 8"):                             "6:28: size: must be from min to max",
		gkeKeys + pool("min: 2, max: 1"):                              "6:27: min: is larger than max",
		gkeKeys + pool("size: 1, min: 1"):                             "6:36: min: applies only together with max",
		gkeKeys + pool("size: 1, disk: 100"):                          `6:37: disk: "100" is not a size`,
		gkeKeys + pool("size: 1, gpus: 1"):                            "6:37: gpus: GKE needs their type",
		gkeKeys + pool("size: 1, image: ami-1"):                       "6:38: image: does not apply to GKE",
		gkeKeys + pool("size: 1, taints: [a]"):                        `6:40: taints: "a" is not KEY[=VALUE]:EFFECT`,
		gkeKeys + pool("size: 1") + "\n- {name: a, type: t, size: 1}": `7:10: the name "a" is already used on line 6`,
		aksKeys + pool("size: 1, spot: true"):                         "6:3: pools: the first is the system pool of AKS",
		aksKeys + "pools: [{name: my-pool, type: t, size: 1}]":        `5:16: name: "my-pool" is not valid: AKS takes`,
	} {
		_, err := parseCluster(clusterStart + keys)
		findings, _ := errors.AsType[config.Findings](err)
		if len(findings) != 1 || !strings.HasPrefix(findings.Error(), "dir/c.yaml:"+want) {
			t.Errorf("%q:\ngot  %v\nwant dir/c.yaml:%s", keys, err, want)
		}
	}
}

func TestANodesConfigIsNoClusterFile(t *testing.T) {
	_, err := parseCluster("apiVersion: nodeboot/v1\nactions: {}")
	if want := "dir/c.yaml:1:1: this is not a cluster file: that has kind: Cluster"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAClusterFileIsNoNodesConfig(t *testing.T) {
	docs, _, _ := config.Split("c.yaml", "", []byte(clusterStart+eksKeys))
	_, err := config.Merge(docs, nil)
	const want = "c.yaml:2:7: this is a cluster file, and no config: check it with nodebootctl cluster up --dry-run"
	if fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestTheValuesOfAClusterFile(t *testing.T) {
	file, err := parseCluster(clusterStart + gkeKeys + `env: {BOTH: inside, COPY: "$(env.BOTH)", NUMBER: 1.30}
manifests: ["$(cluster.name).yaml", [/a.yaml, b.yaml]]
pools: [{name: a, type: t, size: $(env.SIZE), disk: 100GB}]`)
	if err != nil {
		t.Fatal(err)
	}
	pool := file.Pools[0]
	got := fmt.Sprintln(file.GKE.Name, *pool.Size, pool.DiskGiB(),
		file.Manifests[0][0].Source, file.Manifests[1][1].Source)
	if want := "batch 3 94 dir/batch.yaml dir/b.yaml\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for text, want := range map[string]string{
		"$(env.BOTH)":           "inside",
		"$(env.COPY)":           "outside",
		"v$(env.NUMBER)":        "v1.30",
		"$(env.EMPTY)":          "",
		"$(env.EMPTY:-a)":       "a",
		"$(env.UNSET:-)":        "",
		"$(env.TRICKY)":         "$(env.SIZE)",
		"$$(env.SIZE) $(HOME)":  "$(env.SIZE) $(HOME)",
		"$(object.a/b#address)": "A/B#ADDRESS",
	} {
		got, err := file.Expand(text, func(name string) (string, error) { return strings.ToUpper(name), nil })
		if got != want || err != nil {
			t.Errorf("%s: got %q (error %v), want %q", text, got, err, want)
		}
	}
}
