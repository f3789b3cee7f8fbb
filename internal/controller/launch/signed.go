package launch

import (
	"slices"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// This file signs the config in user data.

// SignatureWarnings says what a node whose policy has signers would refuse, where any part is signed.
func (u *UserData) SignatureWarnings(now time.Time) []string {
	if !slices.ContainsFunc(u.ours, signature.Has) {
		return nil
	}
	var warnings []string
	for _, text := range u.ours {
		claims := signature.Unverified(text)
		err := signature.CheckIntact(text)
		switch {
		case !signature.Has(text):
			warnings = append(warnings, "only some of the documents are signed")
		case err != nil:
			warnings = append(warnings, "a document "+err.Error())
		case !claims.IsFor(policy.UserData):
			warnings = append(warnings, "a document is signed for "+redact.URL(claims.For))
		case claims.HasExpired(now):
			warnings = append(warnings, "a document has expired at "+signature.FormatTime(claims.Expires))
		}
	}
	return warnings
}

// Sign signs all documents as one text, in place of any signatures that they have.
func (u *UserData) Sign(signer signing.Signer) error {
	if err := policy.CheckPins(config.SourcesOf(u.docs)); err != nil {
		return policy.WithAdvice(err)
	}
	var whole string
	for _, text := range u.ours {
		whole = joinDocuments(whole, signature.Strip(text))
	}
	u.signer = &signer
	signed, err := u.signed(whole)
	u.ours = []string{signed}
	return err
}

func (u *UserData) signed(text string) (string, error) {
	if u.signer == nil {
		return text, nil
	}
	return u.signer.Sign("the config", text, u.signer.Claims(time.Now(), policy.UserData))
}
