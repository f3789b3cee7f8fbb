package main

import (
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/agent/config"
	"github.com/nodeboot/nodeboot/internal/controller/rollout"
	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/policy"
	"github.com/nodeboot/nodeboot/internal/shared/redact"
	"github.com/nodeboot/nodeboot/internal/shared/signature"
	"github.com/nodeboot/nodeboot/internal/shared/uri"
)

// readDraft takes the relative sources of the standard input from the working directory.
func readDraft(path string) (signing.Draft, error) {
	data, err := readFile(path)
	if err != nil {
		return signing.Draft{}, err
	}
	if path == "-" {
		path = "stdin"
	}
	location, err := filepath.Abs(path)
	if err != nil {
		return signing.Draft{}, err
	}
	return signing.ReadDraft(path, config.Text(location), data)
}

func signCommand(account *account) *cobra.Command {
	var (
		key    keyFlags
		source string
	)
	cmd := &cobra.Command{
		Use:   "sign --key KEY CONFIG",
		Short: "Print a config with a signature, in place of any that it had",
		Long: `Print a config with a signature, in place of any that it had.
The new one keeps the --for and the lifetime of the old one, unless you give those flags.`,
		Example: "  nodebootctl lock a.yaml | nodebootctl sign --key release --for s3://acme-boot/a.yaml - >signed.yaml",
		Args:    cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := key.check(cmd); err != nil {
				return err
			}
			if err := checkSignedFor(source); err != nil && cmd.Flags().Changed("for") {
				return err
			}
			draft, err := readDraft(args[0])
			if err != nil {
				return err
			}
			keepClaims(cmd, signature.Unverified(draft.Text), &source, &key.lifetime)
			if err := checkForSigning(cmd, draft, source); err != nil {
				return err
			}
			signer, err := key.open(cmd.Context(), account)
			if err != nil {
				return err
			}
			claims := signer.Claims(time.Now(), signature.WithoutUser(source))
			text, err := signer.Sign(draft.Name, withoutForeignRecord(draft.Text, signer), claims)
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), text)
			return err
		},
	}
	key.add(cmd, "key")
	cmd.Flags().StringVar(&source, "for", "", "let it count only from this `URL` or path, only as user-data, or anywhere")
	_ = cmd.MarkFlagRequired("key")
	return cmd
}

// withoutForeignRecord takes the state of a rollout out of a channel, unless this key has signed it.
// It names the config that an undo would sign, in a comment that nobody reads.
func withoutForeignRecord(text string, signer signing.Signer) string {
	without := rollout.WithoutRecord(text)
	if _, err := signature.Verify(text, []signature.Signer{signer.Public}); err == nil || without == text {
		return text
	}
	note("leaving out the state of its last rollout, which this key has not signed: that can no longer be undone")
	return without
}

// anywhere is the --for of a signature that names no source.
const anywhere = "anywhere"

// keepClaims need not verify the earlier signature, since a claim only ever makes a document count for less.
func keepClaims(cmd *cobra.Command, before signature.Claims, source *string, lasts *lifetime) {
	if *source == anywhere {
		*source = ""
	} else if *source == "" && before.For != "" {
		*source = before.For
		note("keeping --for " + redact.URL(before.For))
	}
	if !cmd.Flags().Changed("expires") && before.Expires.After(before.Signed) {
		*lasts = lifetime(before.Expires.Sub(before.Signed))
		note("keeping --expires " + lasts.String())
	}
}

func checkSignedFor(source string) error {
	isName := source == policy.UserData || source == anywhere
	isPlace := isName || uri.Scheme(source) != "" || uri.IsGit(source) || filepath.IsAbs(source)
	// A node has the values of all other references by the time that it compares.
	hasReference := strings.Count(source, "$(") > strings.Count(source, "$(secret.")
	if !isPlace || hasReference {
		return cli.Usagef("--for takes %s, or the whole URL or path that a node reads, with its tags filled in",
			policy.UserData)
	}
	return nil
}

// checkForSigning refuses what every node would.
func checkForSigning(cmd *cobra.Command, draft signing.Draft, source string) error {
	if err := draft.Check(cmd.Context()); err != nil {
		return err
	}
	sources := config.SourcesOf(draft.Documents)
	if !config.Text(source).IsLocal() {
		sources = policy.AsUploaded(sources)
	}
	if err := policy.CheckPins(sources); err != nil {
		return policy.WithAdvice(err)
	}
	if source == "" && policy.CheckPins(policy.AsUploaded(sources)) != nil {
		note("warning: a relative source needs a sha256 if this document is fetched from a URL: run nodebootctl lock")
	}
	return nil
}
