package provider

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	"github.com/nodeboot/nodeboot/agent/config"
)

// Each of these lays extra over a request: mappings merge, and any other value replaces.
// The SDKs drop a key that they do not know, so that is a finding.

var errNameInExtra = errors.New("a name belongs under the key name")

func overlayAWS[T any](request *T, extra config.Extra) error {
	if len(extra.JSON) == 0 {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(extra.JSON))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(request); err != nil {
		return extra.Invalid(plainJSONError(err))
	}
	return nil
}

func plainJSONError(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%s: expected %s, found %s", wrong.Field, wrong.Type, strings.Fields(wrong.Value)[0])
	}
	return errors.New(strings.TrimPrefix(err.Error(), "json: "))
}

// protoPosition is a place in the JSON, which the user never sees. The library varies its spaces on purpose.
var protoPosition = regexp.MustCompile(`^proto:.\(line \d+:\d+\): `)

func overlayGoogle(request proto.Message, extra config.Extra) error {
	if len(extra.JSON) == 0 {
		return nil
	}
	base, err := protojson.Marshal(request)
	if err != nil {
		return err
	}
	merged, err := jsonpatch.MergePatch(base, extra.JSON)
	if err != nil {
		return err
	}
	if err := protojson.Unmarshal(merged, request); err != nil {
		return extra.Invalid(errors.New(protoPosition.ReplaceAllString(err.Error(), "")))
	}
	return nil
}

func overlayAzure[T any](request *T, extra config.Extra) error {
	if len(extra.JSON) == 0 {
		return nil
	}
	known := new(T)
	if err := json.Unmarshal(extra.JSON, known); err != nil {
		return extra.Invalid(plainJSONError(err))
	}
	kept, err := json.Marshal(known)
	if err != nil {
		return err
	}
	if key := lostKey(extra.JSON, kept); key != "" {
		return extra.Invalid(fmt.Errorf("unknown field %q", key))
	}
	return json.Unmarshal(extra.JSON, request)
}

// lostKey returns a key that some JSON has at any depth, and a copy of it lacks.
func lostKey(given, kept json.RawMessage) string {
	givenParts, keptParts := partsOf(given), partsOf(kept)
	for _, key := range slices.Sorted(maps.Keys(givenParts)) {
		if keptParts[key] == nil {
			return key
		}
		if lost := lostKey(givenParts[key], keptParts[key]); lost != "" {
			return lost
		}
	}
	return ""
}

// partsOf returns the entries of an object, or the items of an array by their index.
func partsOf(value json.RawMessage) map[string]json.RawMessage {
	parts := map[string]json.RawMessage{}
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		_ = json.Unmarshal(value, &parts) // a scalar has none
	}
	for i, item := range items {
		parts[fmt.Sprint(i)] = item
	}
	return parts
}
