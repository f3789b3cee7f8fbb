//go:build e2e

package e2e_test

// These tests run the agent under a root, against other people's implementations of the clouds' services.

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/nodeboot/nodeboot/e2e/lab"
)

// runAgent bootstraps a new root with some variables, and returns the root and all that was printed.
func runAgent(t *testing.T, env, keys string) (root, output string) {
	root = t.TempDir()
	config := lab.WriteFile(t, t.TempDir()+"/node.yaml", header+keys)
	const script = `env $1 "$2" run --root "$3" --config "$4" || true`
	return root, lab.Shell(t, script, env, lab.Binary("nodeboot"), root, config)
}

// checkDownloads has the agent fetch a file that is large enough to come in ranges, and one that is not there.
func checkDownloads(t *testing.T, env, prefix string, large []byte) {
	t.Helper()
	root, out := runAgent(t, env, `host: {files: [{path: /large, source: "`+prefix+`large"}]}`)
	if got, _ := os.ReadFile(root + "/large"); string(got) != string(large) {
		t.Errorf("got %d bytes, want the %d that were stored:\n%s", len(got), len(large), out)
	}
	_, out = runAgent(t, env, `host: {files: [{path: /none, source: "`+prefix+`none"}]}`)
	contains(t, out, "DownloadNotFound")
}

func largeObject() []byte {
	content := make([]byte, 9<<20)
	_, _ = rand.Read(content) // it never fails
	return content
}

func TestGoogleCloudStorage(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	large := largeObject()
	lab.WriteFile(t, data+"/boot/a dir/large", string(large))
	address := lab.Address()
	_, port, _ := strings.Cut(address, ":")
	server := lab.Serve(t, address, nil, "fake-gcs-server",
		"-scheme", "http", "-host", lab.Host, "-port", port, "-public-host", address, "-backend", "memory", "-data", data)
	t.Cleanup(func() { lab.Stop(server) })
	checkDownloads(t, "NODEBOOT_CLOUD=none STORAGE_EMULATOR_HOST="+address, "gs://boot/a dir/", large)
}

// azureToken has all that Azurite checks of a token: its issuer, its audience and its times.
func azureToken(issuer, audience string) string {
	now := time.Now().Unix()
	claims := fmt.Sprintf(`{"iss": %q, "aud": %q, "iat": %d, "nbf": %[3]d, "exp": %d}`, issuer, audience, now-60, now+3600)
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg": "RS256", "typ": "JWT"}`)) + "." + encode([]byte(claims)) + ".c2ln"
}

const ourTenant = "https://sts.windows.net/00000000-0000-0000-0000-000000000000/"

// azureVM is a metadata service whose tokens are for the resource that is asked for.
func azureVM(t *testing.T, issuer string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if resource := r.URL.Query().Get("resource"); resource != "" {
			fmt.Fprintf(w, `{"access_token": %q, "expires_in": "3599"}`, azureToken(issuer, resource))
			return
		}
		fmt.Fprint(w, `{"compute": {"vmId": "02aa", "name": "n1"}}`)
	}))
	t.Cleanup(server.Close)
	return "NODEBOOT_AZURE_METADATA_ENDPOINT=" + server.URL
}

func putInAzurite(t *testing.T, url, content string, header http.Header) {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, url, strings.NewReader(content))
	lab.Must(t, err)
	req.Header = header
	req.Header.Set("Authorization", "Bearer "+azureToken(ourTenant, "https://storage.azure.com"))
	req.Header.Set("X-Ms-Version", "2021-08-06")
	resp, err := lab.Client().Do(req)
	lab.Must(t, err)
	defer resp.Body.Close()
	if body, _ := io.ReadAll(resp.Body); resp.StatusCode != http.StatusCreated {
		t.Fatalf("PUT %s: %s\n%s", url, resp.Status, body)
	}
}

func TestAzureBlobs(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	certificate := lab.WriteFile(t, dir+"/cert.pem", lab.Trusted.PEM)
	address := lab.Address()
	_, port, _ := strings.Cut(address, ":")
	server := lab.Serve(t, address, nil, "azurite-blob", "--blobHost", lab.Host, "--blobPort", port,
		"--oauth", "basic", "--cert", certificate, "--key", lab.WriteFile(t, dir+"/key.pem", lab.Trusted.KeyPEM),
		"--inMemoryPersistence", "--disableTelemetry", "--silent")
	t.Cleanup(func() { lab.Stop(server) })
	account := "https://" + address + "/devstoreaccount1"
	large := largeObject()
	putInAzurite(t, account+"/private?restype=container", "", http.Header{})
	putInAzurite(t, account+"/public?restype=container", "", http.Header{"X-Ms-Blob-Public-Access": {"blob"}})
	for _, container := range []string{"private", "public"} {
		putInAzurite(t, account+"/"+container+"/large", string(large), http.Header{"X-Ms-Blob-Type": {"BlockBlob"}})
	}

	const blobs = "https://acme.blob.core.windows.net/"
	env := "SSL_CERT_FILE=" + certificate + " NODEBOOT_AZURE_BLOB_ENDPOINT=" + account + " "
	checkDownloads(t, env+azureVM(t, ourTenant), blobs+"private/", large)

	stranger := env + azureVM(t, "https://issuer.lab.test/")
	_, out := runAgent(t, stranger, `host: {files: [{path: /a, source: "`+blobs+`public/large"}]}`)
	contains(t, out, "ready in")
	_, out = runAgent(t, stranger, `host: {files: [{path: /a, source: "`+blobs+`private/large"}]}`)
	contains(t, out, "DownloadDenied")
}

// strictSTS answers GetCallerIdentity only if the lab's key has signed exactly this request, with its cluster.
func strictSTS(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	got := query.Get("X-Amz-Signature")
	signedAt, _ := time.Parse("20060102T150405Z", query.Get("X-Amz-Date"))
	query.Del("X-Amz-Signature")
	again, _ := http.NewRequestWithContext(r.Context(), r.Method, "https://"+r.Host+"/?"+query.Encode(), nil)
	again.Header.Set("X-K8s-Aws-Id", r.Header.Get("X-K8s-Aws-Id"))
	const emptyBody = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	credentials := aws.Credentials{AccessKeyID: lab.AccessKey, SecretAccessKey: lab.SecretKey}
	want, _, _ := v4.NewSigner().PresignHTTP(r.Context(), credentials, again, emptyBody, "sts", "us-east-1", signedAt)
	if got == "" || !strings.Contains(want, "X-Amz-Signature="+got) {
		http.Error(w, "SignatureDoesNotMatch", http.StatusForbidden)
		return
	}
	fmt.Fprint(w, `{"GetCallerIdentityResponse": {"GetCallerIdentityResult": {"Account": "123456789012",
		"Arn": "arn:aws:sts::123456789012:assumed-role/node/i-1", "UserId": "AROANODE:i-1"}}}`)
}

func TestTheAuthenticatorOfEKSAcceptsOurToken(t *testing.T) {
	t.Parallel()
	lab.HTTPS(t, lab.Host+":443", lab.Trusted, http.HandlerFunc(strictSTS))
	dir := t.TempDir()
	keys := "NODEBOOT_CLOUD=none AWS_ACCESS_KEY_ID=" + lab.AccessKey + " AWS_SECRET_ACCESS_KEY=" + lab.SecretKey
	var credential struct{ Status struct{ Token string } }
	printed := lab.Shell(t, `env $1 "$2" token eks batch us-east-1`, keys, lab.Binary("nodeboot"))
	lab.Must(t, json.Unmarshal([]byte(printed), &credential))

	const verify = `unshare --mount bash -ec 'mount --bind $1 /etc/hosts
		SSL_CERT_FILE=$2 AWS_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true \
			env -u HTTPS_PROXY -u https_proxy aws-iam-authenticator verify --cluster-id $3 --token $4 || true' verify "$@"`
	hosts := lab.WriteFile(t, dir+"/hosts", lab.Host+" "+lab.STSHost)
	ca := lab.WriteFile(t, dir+"/ca.pem", lab.Trusted.PEM)
	contains(t, lab.Shell(t, verify, hosts, ca, "batch", credential.Status.Token), "arn:aws:iam::123456789012:role/node")
	contains(t, lab.Shell(t, verify, hosts, ca, "another", credential.Status.Token), "SignatureDoesNotMatch")
}
