package provider

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/nodeboot/nodeboot/agent/config"
)

// TemplateKey is the key of Pool.Fixed that stands for all that a launch template is made from.
const TemplateKey = "template"

// fixedFields are the settings that no pool can change.
type fixedFields struct {
	types          []string
	spot           bool
	diskGiB        int32
	gpus           string
	zones, subnets []string
	role, revision string
}

func (f fixedFields) byKey() map[string]string {
	sorted := func(list []string) string { return strings.Join(slices.Sorted(slices.Values(list)), ", ") }
	fields := map[string]string{
		"type":      sorted(f.types),
		"spot":      strconv.FormatBool(f.spot),
		"gpus":      f.gpus,
		"zones":     sorted(f.zones),
		"subnets":   sorted(f.subnets),
		"role":      f.role,
		TemplateKey: f.revision,
	}
	if f.diskGiB > 0 {
		fields["disk"] = fmt.Sprint(f.diskGiB, "Gi")
	}
	maps.DeleteFunc(fields, func(_, value string) bool { return value == "" })
	return fields
}

func taintOf(key, value, effect string) config.Taint {
	if value != "" {
		key += "=" + value
	}
	return config.Taint(key + ":" + effect)
}

// upperEffects are the names that EKS and GKE have for the effects of taints.
var upperEffects = map[string]string{
	"NoSchedule":       "NO_SCHEDULE",
	"PreferNoSchedule": "PREFER_NO_SCHEDULE",
	"NoExecute":        "NO_EXECUTE",
}

func effectOf(upper string) string {
	for effect, name := range upperEffects {
		if name == upper {
			return effect
		}
	}
	return upper
}

// cloudKeys tells the labels and taints that a cloud adds to a pool from those of the user.
type cloudKeys struct {
	// prefixes start the cloud's keys.
	prefixes []string
	// written may have such a key too. It is then the user's.
	written config.Pool
}

func keysOf(file *config.ClusterFile, pool string, prefixes []string) cloudKeys {
	written, _ := file.Pool(pool)
	return cloudKeys{prefixes, written}
}

func (k cloudKeys) has(key string) bool {
	return slices.ContainsFunc(k.prefixes, func(prefix string) bool { return strings.HasPrefix(key, prefix) })
}

// splitLabels returns the labels of the user, and those of the cloud.
func (k cloudKeys) splitLabels(all map[string]string) (users, clouds map[string]string) {
	users = map[string]string{}
	clouds = map[string]string{}
	for key, value := range all {
		if _, isWritten := k.written.Labels[key]; k.has(key) && !isWritten {
			clouds[key] = value
		} else {
			users[key] = value
		}
	}
	return users, clouds
}

// splitTaints returns the taints of the user, which are sorted, and those of the cloud.
func (k cloudKeys) splitTaints(all []config.Taint) (users, clouds []config.Taint) {
	for _, taint := range all {
		isSame := func(written config.Taint) bool { return taintOf(written.Split()) == taintOf(taint.Split()) }
		if k.has(string(taint)) && !slices.ContainsFunc(k.written.Taints, isSame) {
			clouds = append(clouds, taint)
		} else {
			users = append(users, taintOf(taint.Split()))
		}
	}
	slices.Sort(users)
	return slices.Compact(users), clouds
}

func texts[T ~string](values []T) []string {
	var all []string
	for _, value := range values {
		all = append(all, string(value))
	}
	return all
}

func optionalCount(count int) *int32 {
	if count == 0 {
		return nil
	}
	return new(int32(count))
}
