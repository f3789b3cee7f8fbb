// Package nodeadm knows how the nodeadm of EKS's images reads user data, and what its NodeConfig tells the kubelet.
//
// nodeadm is stricter than cloud-init and nodeboot. It refuses all user data for one part that it cannot read.
package nodeadm

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/shared/userdata"
)

const (
	// APIVersion is that of a NodeConfig.
	APIVersion = "node.eks.aws/v1alpha1"
	// MediaType is the type of the MIME parts that nodeadm reads.
	MediaType = "application/node.eks.aws"
)

// ErrNoNodeConfig is wrapped by the error for user data that is in order, but has no NodeConfig.
var ErrNoNodeConfig = errors.New("it has no NodeConfig")

// Read returns the NodeConfigs in user data or in a file of nodeadm.d, or why nodeadm would refuse it.
// No error quotes the data, which may hold secrets.
func Read(data []byte) ([]NodeConfig, error) {
	data = unwrap(data)
	parts, isMIME := multipartOf(data)
	if !isMIME {
		return readDocument(data)
	}
	var configs []NodeConfig
	for number := 1; ; number++ {
		mediaType, body, err := nextPart(parts)
		if err == io.EOF { //nolint:errorlint // a wrapped one is a missing boundary
			break
		}
		if err != nil {
			return nil, err
		}
		if mediaType != MediaType {
			continue
		}
		nodeConfig, err := decodePart(number, unwrap(body))
		if err != nil {
			return nil, err
		}
		configs = append(configs, nodeConfig)
	}
	switch {
	case len(configs) > 0:
		return configs, nil
	case HasNodeConfig(data):
		return nil, errors.New("its NodeConfig is not in a part of type " + MediaType)
	}
	return nil, ErrNoNodeConfig
}

// HasNodeConfig reports whether user data has something that is meant as a NodeConfig, whether or not nodeadm
// would read it. One that a script or cloud-init writes to a file does not count.
func HasNodeConfig(data []byte) bool {
	parts, _ := userdata.Parts("", data) // those that can be read are enough
	return slices.ContainsFunc(parts, func(part userdata.Part) bool {
		return !isForCloudInit(part) && hasAPIVersionLine(part.Text)
	})
}

func isForCloudInit(part userdata.Part) bool {
	isScript := strings.HasPrefix(part.ContentType, "text/x-shellscript") || strings.HasPrefix(part.Text, "#!")
	return isScript || strings.HasPrefix(part.ContentType, "text/cloud-") || strings.HasPrefix(part.Text, "#cloud-")
}

func hasAPIVersionLine(text string) bool {
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, "apiVersion:") && strings.Contains(line, APIVersion) {
			return true
		}
	}
	return false
}

// unwrap undoes base64 and then gzip, once each.
func unwrap(data []byte) []byte {
	if decoded, err := base64.StdEncoding.AppendDecode(nil, data); err == nil {
		data = decoded
	}
	packed, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return data
	}
	plain, _ := io.ReadAll(io.LimitReader(packed, config.MaxUserData)) // what is cut short does not parse
	return plain
}

func multipartOf(data []byte) (*multipart.Reader, bool) {
	message, err := mail.ReadMessage(bytes.NewReader(data))
	if err != nil {
		return nil, false
	}
	mediaType, params, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if err != nil || !strings.HasPrefix(mediaType, "multipart/") {
		return nil, false
	}
	return multipart.NewReader(message.Body, params["boundary"]), true
}

// nextPart returns io.EOF itself after the last boundary.
func nextPart(parts *multipart.Reader) (mediaType string, body []byte, err error) {
	part, err := parts.NextPart()
	if err == nil {
		body, err = io.ReadAll(part)
	}
	switch {
	case err == io.EOF: //nolint:errorlint // a wrapped one is a missing boundary
		return "", nil, err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "", nil, errors.New("its MIME lacks the last boundary, the one that ends in --")
	case err != nil:
		return "", nil, errors.New("a part of its MIME has broken headers: a blank line must follow them")
	}
	header := part.Header.Get("Content-Type")
	if header == "" {
		return "", body, nil
	}
	mediaType, _, err = mime.ParseMediaType(header)
	if err != nil {
		return "", nil, fmt.Errorf("%.60q is not a valid Content-Type", header)
	}
	return mediaType, body, nil
}

func decodePart(number int, body []byte) (NodeConfig, error) {
	nodeConfig, err := decode(body)
	switch {
	case nodeConfig.isOurs():
		return NodeConfig{}, fmt.Errorf("part %d is nodeboot's, but has nodeadm's type. Karpenter makes that of "+
			"a userData that is not MIME: give it the output of nodebootctl userdata", number)
	case err != nil:
		return NodeConfig{}, fmt.Errorf("part %d has nodeadm's type, but %w", number, err)
	}
	return nodeConfig, nil
}

// readDocument reads what is not MIME. nodeadm looks at its first document alone.
func readDocument(data []byte) ([]NodeConfig, error) {
	nodeConfig, err := decode(data)
	switch {
	case err == nil:
		return []NodeConfig{nodeConfig}, nil
	case nodeConfig.APIVersion == APIVersion:
		return nil, fmt.Errorf("it starts like a NodeConfig, but %w", err)
	case !HasNodeConfig(data):
		return nil, fmt.Errorf("%w, and is not MIME", ErrNoNodeConfig)
	case bytes.Contains(bytes.ToLower(data), []byte("content-type: multipart/")):
		return nil, errors.New("nodeadm does not take it for MIME: " +
			"its headers must start on the first line, and a boundary with other than letters and digits needs quotes")
	}
	return nil, errors.New("nodeadm reads only the first of several YAML documents, and that is no NodeConfig: " +
		"make them parts of MIME, as nodebootctl userdata does")
}

func decode(data []byte) (NodeConfig, error) {
	var nodeConfig NodeConfig
	documents, err := yaml.NewLoader(bytes.NewReader(data), yaml.WithUniqueKeys(false)) // nodeadm takes the last
	if err == nil {
		err = documents.Load(&nodeConfig)
	}
	switch {
	case err != nil:
		return nodeConfig, errors.New("is not valid YAML of a NodeConfig")
	case nodeConfig.APIVersion != APIVersion || nodeConfig.Kind != "NodeConfig":
		return nodeConfig, fmt.Errorf("lacks apiVersion: %s or kind: NodeConfig", APIVersion)
	}
	return nodeConfig, nil
}
