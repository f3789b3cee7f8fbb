package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/nodeboot/nodeboot/internal/controller/launch"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/console"
	"github.com/nodeboot/nodeboot/internal/shared/retry"
)

// userdataFlags are shared by userdata and launch.
type userdataFlags struct {
	parts []string
	spill string
	key   keyFlags
}

func (f *userdataFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.parts, "part", nil, "add `FILE`, such as a cloud-config or a script; may be repeated")
	cmd.Flags().StringVar(&f.spill, "spill", "", "upload a config that does not fit EC2's 16 KB under this s3://`PREFIX`")
}

func (f *userdataFlags) read(cmd *cobra.Command, account *account, configPath string) (*launch.UserData, error) {
	if err := errors.Join(checkPrefix(f.spill), f.key.check(cmd)); err != nil {
		return nil, err
	}
	var files []launch.File
	for _, path := range append([]string{configPath}, f.parts...) {
		data, err := readFile(path)
		if err != nil {
			return nil, err
		}
		files = append(files, launch.File{Name: path, Data: data})
	}
	userData, err := launch.NewUserData(files...)
	if err != nil {
		return nil, err
	}
	for _, finding := range slices.Concat(userData.Config.Exposed(), userData.Config.Warnings()) {
		note("warning: " + finding.String())
	}
	if f.key.name == "" {
		for _, warning := range userData.SignatureWarnings(time.Now()) {
			note("warning: " + warning + ", so a policy refuses the user data: give --key to sign all again")
		}
		return userData, nil
	}
	signer, err := f.key.open(cmd.Context(), account)
	if err != nil {
		return nil, err
	}
	if err := userData.Sign(signer); err != nil {
		return nil, err
	}
	note("signed with " + signer.Public.Fingerprint())
	return userData, nil
}

func (a *account) upload(ctx context.Context, location, contentType string, body []byte) error {
	client, err := a.s3(ctx)
	if err != nil {
		return err
	}
	return retry.Do(ctx, retry.DefaultTimeout, func() error { return client.Put(ctx, location, contentType, body) })
}

func userdataCommand(account *account) *cobra.Command {
	var (
		flags   userdataFlags
		encoded bool
	)
	cmd := &cobra.Command{
		Use:   "userdata CONFIG",
		Short: "Validate a config, and print user data that cloud-init and nodeboot both read",
		Args:  cli.Args(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			userData, err := flags.read(cmd, account, args[0])
			if err != nil {
				return err
			}
			if findings := userData.ForNodeadm(userData.Config).Findings; len(findings) > 0 {
				return findings
			}
			data, err := userData.Encode(cmd.Context(), flags.spill, account.upload)
			if err != nil {
				return err
			}
			switch {
			case encoded:
				_, err = fmt.Fprintln(cmd.OutOrStdout(), base64.StdEncoding.EncodeToString(data))
			case !utf8.Valid(data) && console.IsTerminal(cmd.OutOrStdout()):
				err = cli.Usagef("the user data is compressed: send it to a file, or use --base64")
			default:
				_, err = cmd.OutOrStdout().Write(data)
			}
			return err
		},
	}
	flags.add(cmd)
	flags.key.add(cmd, "key")
	cmd.Flags().BoolVar(&encoded, "base64", false, "print it in base64, as a launch template takes it")
	return cmd
}
