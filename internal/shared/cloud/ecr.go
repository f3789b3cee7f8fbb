package cloud

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"

	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

var ecrImage = regexp.MustCompile(`^\d{12}\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.(?:amazonaws\.com(?:\.cn)?|on\.aws)/`)

// ECRRegion returns the region of an image in a private registry of ECR, and "" for any other.
func ECRRegion(image string) string {
	match := ecrImage.FindStringSubmatch(image)
	if match == nil {
		return ""
	}
	return match[1]
}

// ECRLogin returns the credentials with which the machine's role pulls from the registries of a region.
func (m *Machine) ECRLogin(ctx context.Context, region string) (username, password string, err error) {
	call := awsCall{
		service: "ecr",
		host:    "api.ecr",
		region:  region,
		header: http.Header{
			"Content-Type": {"application/x-amz-json-1.1"},
			"X-Amz-Target": {"AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken"},
		},
		body: []byte("{}"),
	}
	body, err := retry.Value(ctx, retry.AccessTimeout, func() ([]byte, error) { return m.callAWS(ctx, call) })
	if err != nil {
		return "", "", err
	}
	var reply struct {
		AuthorizationData []struct{ AuthorizationToken string }
	}
	if json.Unmarshal(body, &reply) != nil || len(reply.AuthorizationData) == 0 {
		return "", "", errors.New("the reply holds no token")
	}
	login, err := base64.StdEncoding.DecodeString(reply.AuthorizationData[0].AuthorizationToken)
	username, password, _ = strings.Cut(string(login), ":")
	return username, password, err
}
