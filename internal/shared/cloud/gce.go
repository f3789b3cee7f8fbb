package cloud

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"path"
	"strings"
)

// gce reads Compute Engine's metadata server.
type gce struct{ service }

func newGCE() gce {
	// By address, since DNS may not work yet.
	host := cmp.Or(os.Getenv("GCE_METADATA_HOST"), "169.254.169.254")
	return gce{newService(host, "/computeMetadata/v1/", "Metadata-Flavor", "Google")}
}

func (g gce) facts(ctx context.Context) (Facts, error) {
	var f Facts
	var preemptible string
	for item, into := range map[string]*string{
		"id":                      &f.ID,
		"name":                    &f.Name,
		"hostname":                &f.Hostname,
		"zone":                    &f.Zone,
		"machine-type":            &f.Type,
		"network-interfaces/0/ip": &f.Address,
		"image":                   &f.Image,
		"scheduling/preemptible":  &preemptible,
	} {
		value, err := g.get(ctx, "instance/"+item)
		if err != nil && (item == "id" || !absent(err)) {
			return Facts{}, err
		}
		if err == nil {
			*into = strings.TrimSpace(string(value))
		}
	}
	if project, err := g.get(ctx, "project/project-id"); err == nil {
		f.Account = strings.TrimSpace(string(project))
	} else if !absent(err) {
		return Facts{}, err
	}
	f.Zone = path.Base(f.Zone) // it comes as projects/1/zones/us-central1-a
	f.Type = path.Base(f.Type)
	f.Image = f.Image[strings.LastIndex(f.Image, "/")+1:]
	f.Market = marketOf(strings.EqualFold(preemptible, "true"))
	f.Region = f.Zone[:max(0, strings.LastIndex(f.Zone, "-"))]
	return f, nil
}

// userData leaves base64 as it is: the config undoes that, whatever user-data-encoding says.
func (g gce) userData(ctx context.Context) ([]byte, error) {
	return g.get(ctx, "instance/attributes/user-data")
}

// tag reads an attribute, since GCE's labels are not in its metadata.
func (g gce) tag(ctx context.Context, key string) (string, error) {
	if strings.Trim(key, ".") == "" {
		return "", ErrAbsent
	}
	value, err := g.get(ctx, "instance/attributes/"+url.PathEscape(key))
	return string(value), err
}

func (g gce) token(ctx context.Context, _ string) ([]byte, error) {
	return g.get(ctx, "instance/service-accounts/default/token")
}
