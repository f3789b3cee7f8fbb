package policy

import (
	"errors"
	"fmt"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// This file decides who has signed a text, and for which source.

// Input is where a text comes from, as a refusal names it.
type Input struct {
	Name string
	// Source is what its signature may be for. It is empty where that is not known.
	Source     string
	IsUserData bool
}

// signCommand returns the command that signs a text for this place.
func (in Input) signCommand() string {
	const sign = "nodebootctl sign --key KEY CONFIG"
	switch {
	case in.IsUserData:
		return "nodebootctl userdata --key KEY CONFIG"
	case in.Source == "":
		return sign
	}
	return sign + " --for " + signature.Place(in.Source)
}

// Verify checks who has signed a text, and that it is whole.
func (p Policy) Verify(in Input, text string) (signature.Verified, error) {
	verified, err := signature.Verify(text, p.Signers)
	if err == nil {
		return verified, nil
	}
	hint := "Find out who changed it. If the change was intended, sign it again: " + in.signCommand()
	if _, isUnknown := errors.AsType[signature.UnknownKeyError](err); isUnknown {
		hint = fmt.Sprintf("The policy has %s. Sign it with one of those: %s", p.DescribeSigners(), in.signCommand())
	}
	if errors.Is(err, signature.ErrUnsigned) {
		hint = "If it is yours, sign it: " + in.signCommand()
	}
	return verified, refusal("%s %w", in.Name, err).WithHint(hint)
}

// DescribeSigners lists the keys by fingerprint and name.
func (p Policy) DescribeSigners() string {
	var all []string
	for _, signer := range p.Signers {
		all = append(all, bootstrap.Signature{Key: signer.Fingerprint(), Name: signer.Name}.Signer())
	}
	return strings.Join(all, ", ")
}

// UserData is what a signature is for, where its document is to count only as user data.
const UserData = "user-data"

// CheckFor refuses a document that was signed for another source.
func CheckFor(in Input, claims signature.Claims) error {
	if claims.IsFor(in.Source) {
		return nil
	}
	return refusal("%s is signed for another source, %s", in.Name, redact.URL(claims.For)).
		WithHint("If it belongs here, sign it again: " + in.signCommand())
}
