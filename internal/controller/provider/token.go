package provider

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/fetch"
	"github.com/nodeboot/nodeboot/internal/shared/cloud"
	"github.com/nodeboot/nodeboot/internal/shared/managed"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
	"github.com/nodeboot/nodeboot/internal/shared/transport"
)

// The default credentials of Google's and Azure's SDKs probe a metadata address, which off their cloud is anybody's.
// So these chains are put together here.

// tokenCommand is how a kubeconfig calls this program.
var tokenCommand = []string{"cluster", "token", "--"}

func tokenUser(args ...string) (*api.AuthInfo, error) {
	return managed.User(slices.Concat(tokenCommand, args)...)
}

// TokenArgs returns what a user of Kubeconfig passes to Token. It is nil for a user of any other kind.
func TokenArgs(exec *api.ExecConfig) []string {
	if exec == nil || len(exec.Args) < len(tokenCommand) || !slices.Equal(exec.Args[:len(tokenCommand)], tokenCommand) {
		return nil
	}
	return exec.Args[len(tokenCommand):]
}

// Token returns one for an API server. args are "eks NAME REGION", "gke" or "aks".
func Token(ctx context.Context, machine *cloud.Machine, args []string) (cloud.Token, error) {
	return retry.Value(ctx, 20*time.Second, func() (cloud.Token, error) {
		switch {
		case len(args) == 3 && args[0] == "eks":
			return managed.EKSToken(ctx, machine, args[1], args[2])
		case slices.Equal(args, []string{"gke"}):
			token, err := googleTokens{ctx, machine}.Token()
			return cloud.Token{Value: valueOf(token).AccessToken, Expires: valueOf(token).Expiry}, err
		case slices.Equal(args, []string{"aks"}):
			scope := policy.TokenRequestOptions{Scopes: []string{managed.AKSServer + defaultScope}}
			token, err := azureTokens{machine}.GetToken(ctx, scope)
			return cloud.Token{Value: token.Token, Expires: token.ExpiresOn}, err
		}
		return cloud.Token{}, errors.New("it takes eks NAME REGION, gke or aks")
	})
}

// googleTokens are those of a credentials file, or else of the machine. It caches none.
type googleTokens struct {
	ctx     context.Context
	machine *cloud.Machine
}

const googleHint = "Run gcloud auth application-default login, or set GOOGLE_APPLICATION_CREDENTIALS."

func (g googleTokens) Token() (*oauth2.Token, error) {
	token, err := g.read()
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && refusal.Response.StatusCode >= 500 {
		err = retry.Transient(err)
	}
	if err != nil {
		return nil, bootstrap.Failf(bootstrap.CredentialsUnavailable, "no credentials for Google Cloud: %w", err).
			WithHint(googleHint)
	}
	return token, nil
}

func (g googleTokens) read() (*oauth2.Token, error) {
	if !hasGoogleFile() && g.machine.Kind != cloud.GCE {
		return nil, errors.New("there is no credentials file, and this machine is not on Compute Engine")
	}
	if !hasGoogleFile() {
		token, err := g.machine.Token(g.ctx, cloud.GCE, "")
		return &oauth2.Token{AccessToken: token.Value, Expiry: token.Expires}, err
	}
	client := transport.New().Client()
	client.Timeout = callTimeout
	// With the address, the API server knows the user by name and not by number.
	credentials, err := google.FindDefaultCredentials(context.WithValue(g.ctx, oauth2.HTTPClient, client),
		googleScopes+"cloud-platform", googleScopes+"userinfo.email")
	if err != nil {
		return nil, err
	}
	return credentials.TokenSource.Token()
}

func hasGoogleFile() bool {
	if os.Getenv("GOOGLE_APPLICATION_CREDENTIALS") != "" {
		return true
	}
	// The library goes on to the metadata address if it cannot read this.
	text, _ := os.ReadFile(filepath.Join(os.Getenv("HOME"), ".config/gcloud/application_default_credentials.json"))
	return len(text) > 0 && os.Getenv("HOME") != ""
}

// azureTokens are those of the variables of Azure's SDK, or else of the machine, or else of the az command.
type azureTokens struct{ machine *cloud.Machine }

const (
	defaultScope = "/.default"
	azureHint    = "Run az login, or set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET."
)

func (a azureTokens) GetToken(ctx context.Context, request policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := a.read(ctx, request)
	if err != nil {
		return token, bootstrap.Failf(bootstrap.CredentialsUnavailable, "no credentials for Azure: %w", err).
			WithHint(azureHint)
	}
	return token, nil
}

func (a azureTokens) read(ctx context.Context, request policy.TokenRequestOptions) (azcore.AccessToken, error) {
	if fromVariables, err := azidentity.NewEnvironmentCredential(nil); err == nil {
		return fromVariables.GetToken(ctx, request)
	}
	if federated, err := azidentity.NewWorkloadIdentityCredential(nil); err == nil {
		return federated.GetToken(ctx, request)
	}
	var machineErr error
	if a.machine.Kind == cloud.Azure {
		token, err := a.machine.Token(ctx, cloud.Azure, strings.TrimSuffix(request.Scopes[0], defaultScope))
		if err == nil {
			return azcore.AccessToken{Token: token.Value, ExpiresOn: token.Expires}, nil
		}
		machineErr = err
	}
	command, err := azidentity.NewAzureCLICredential(nil)
	if err != nil {
		return azcore.AccessToken{}, err
	}
	token, err := command.GetToken(ctx, request)
	if err != nil {
		return token, errors.Join(machineErr, err)
	}
	return token, nil
}

// FetchOptions read manifests from the storage of a file's own cloud with the credentials that its API gets.
func FetchOptions(file *config.ClusterFile, machine *cloud.Machine) fetch.Options {
	options := fetch.Options{AWS: machine.AWS}
	if file.EKS != nil && file.EKS.Region != "" {
		options.AWS = machine.InRegion(file.EKS.Region).AWS
	}
	if file.GKE != nil {
		options.GoogleToken = func(ctx context.Context) (string, error) {
			token, err := googleTokens{ctx, machine}.Token()
			return valueOf(token).AccessToken, err
		}
	}
	if file.AKS != nil {
		options.AzureToken = func(ctx context.Context) (string, error) {
			scope := policy.TokenRequestOptions{Scopes: []string{"https://storage.azure.com" + defaultScope}}
			token, err := azureTokens{machine}.GetToken(ctx, scope)
			return token.Token, err
		}
	}
	return options
}
