package fleet

import (
	"slices"

	"github.com/nodeboot/nodeboot/bootstrap"
)

// This file sums up who has signed what the nodes have.

func signersOf(status bootstrap.Status) []string {
	var signers []string
	for _, doc := range status.Documents {
		if doc.Trust == bootstrap.Signed {
			signers = append(signers, doc.Signature.Signer())
		}
	}
	slices.Sort(signers)
	return slices.Compact(signers)
}

func (t *tally) addSignatures(signers []string, docs []bootstrap.Document) {
	for _, signer := range signers {
		count(t.Signers, signer)
	}
	if len(signers) == 0 {
		t.Unverified++
	}
	for _, doc := range docs {
		if doc.Signature.Signed.After(t.signatures[doc.Source].Signed.Time) {
			t.signatures[doc.Source] = doc.Signature
		}
	}
}

func (t *tally) finishSignatures() {
	if len(t.Signers) == 0 {
		t.Unverified = 0
	}
	t.Expiries = map[string]bootstrap.Time{}
	for source, signature := range t.signatures {
		if !signature.Expires.IsZero() {
			t.Expiries[source] = signature.Expires
		}
	}
}
