package main

import (
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/rollout"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// channelKeyFlags are those of the commands that write a channel.
type channelKeyFlags struct {
	keyFlags
	policy string
}

func (f *channelKeyFlags) add(cmd *cobra.Command) {
	f.keyFlags.add(cmd, "key")
	cmd.Flags().Lookup("expires").Usage += " (default: as long as the channel's last signature)"
	cmd.Flags().StringVar(&f.policy, "policy", "",
		"the nodes' policy `FILE`: any of its keys may have signed the channel, and its sources are checked")
}

// signing returns nil without --key.
func (f *channelKeyFlags) signing(cmd *cobra.Command, account *account, channel string) (*rollout.Signing, error) {
	if err := f.check(cmd, "policy"); err != nil || f.name == "" {
		return nil, err
	}
	signer, err := f.open(cmd.Context(), account)
	if err != nil {
		return nil, err
	}
	s := &rollout.Signing{Signer: signer, KeepsLifetime: !cmd.Flags().Changed("expires")}
	s.Policy.Signers = []signature.Signer{signer.Public}
	if !cmd.Flags().Changed("policy") {
		return s, nil
	}
	data, err := os.ReadFile(f.policy)
	if err != nil {
		return nil, err
	}
	s.Policy = policy.Parse(f.policy, data)
	isOurs := func(other signature.Signer) bool { return other.Fingerprint() == signer.Public.Fingerprint() }
	switch {
	case s.Policy.Damage != nil:
		return nil, s.Policy.Damage
	case !slices.ContainsFunc(s.Policy.Signers, isOurs):
		return nil, fmt.Errorf("the key %s is not among the signers of %s", signer.Public.Fingerprint(), f.policy)
	case !uri.Prefixes(s.Policy.Sources).Allow(channel + ".d/"):
		return nil, fmt.Errorf("%s and %[1]s.d/ must be within the sources of %s", channel, f.policy)
	}
	return s, nil
}
