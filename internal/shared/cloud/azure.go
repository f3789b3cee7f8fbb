package cloud

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/layout"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// azure reads Azure's Instance Metadata Service.
type azure struct {
	service
	cloudInit local
	own       *azureName
}

func newAzure(root layout.Root) azure {
	host := cmp.Or(os.Getenv("NODEBOOT_AZURE_METADATA_ENDPOINT"), "169.254.169.254")
	return azure{newService(host, "/metadata/", "Metadata", "true"), local{root}, new(azureName)}
}

type azureInstance struct {
	Compute struct {
		VMID, Name, VMSize, Location, Zone, UserData string
		SubscriptionID, ResourceGroupName            string
		OSProfile                                    struct{ ComputerName string }
		Priority                                     string
		StorageProfile                               struct {
			ImageReference struct{ ID, Publisher, Offer, SKU, Version string }
		}
		TagsList []struct{ Name, Value string }
	}
	Network struct {
		Interface []struct {
			IPv4 struct {
				IPAddress []struct{ PrivateIPAddress string }
			}
		}
	}
}

// get also retries 404 and 410, with which the service answers while it is starting or being updated.
func (a azure) get(ctx context.Context, path string) ([]byte, error) {
	body, err := a.service.get(ctx, path)
	if status := retry.Status(err); status == http.StatusNotFound || status == http.StatusGone {
		return nil, retry.Transient(fmt.Errorf("the service is not ready: %s", err.Error()))
	}
	return body, err
}

func (a azure) instance(ctx context.Context) (instance azureInstance, err error) {
	body, err := a.get(ctx, "instance?api-version=2021-02-01")
	if err == nil {
		err = json.Unmarshal(body, &instance)
	}
	return instance, err
}

func (a azure) facts(ctx context.Context) (Facts, error) {
	instance, err := a.instance(ctx)
	c := instance.Compute
	f := Facts{
		ID:       c.VMID,
		Type:     c.VMSize,
		Region:   c.Location,
		Zone:     c.Zone,
		Hostname: cmp.Or(c.OSProfile.ComputerName, c.Name),
		Account:  c.SubscriptionID,
		Group:    c.ResourceGroupName,
		Image:    c.StorageProfile.ImageReference.ID,
		Market:   marketOf(c.Priority == "Spot" || c.Priority == "Low"),
	}
	if image := c.StorageProfile.ImageReference; image.ID == "" && image.Offer != "" {
		f.Image = strings.Join([]string{image.Publisher, image.Offer, image.SKU, image.Version}, ":")
	}
	if cards := instance.Network.Interface; len(cards) > 0 && len(cards[0].IPv4.IPAddress) > 0 {
		f.Address = cards[0].IPv4.IPAddress[0].PrivateIPAddress
	}
	if !strings.Contains(c.Name, "_") { // as in a scale set, which no Node could be named after
		f.Name = c.Name
	}
	return f, err
}

func (a azure) userData(ctx context.Context) ([]byte, error) {
	instance, err := a.instance(ctx)
	if err != nil {
		return nil, err
	}
	return base64.StdEncoding.DecodeString(instance.Compute.UserData)
}

func (a azure) tag(ctx context.Context, key string) (string, error) {
	instance, err := a.instance(ctx)
	for _, tag := range instance.Compute.TagsList {
		if strings.EqualFold(tag.Name, key) {
			return tag.Value, nil
		}
	}
	if err != nil {
		return "", err
	}
	return "", ErrAbsent
}

func (a azure) token(ctx context.Context, resource string) ([]byte, error) {
	query := url.Values{"api-version": {"2018-02-01"}, "resource": {resource}}
	if id := os.Getenv("AZURE_CLIENT_ID"); id != "" { // which of several identities
		query.Set("client_id", id)
	}
	return a.get(ctx, "identity/oauth2/token?"+query.Encode())
}
