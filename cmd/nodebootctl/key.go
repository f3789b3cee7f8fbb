package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/nodeboot/nodeboot/internal/controller/signing"
	"github.com/nodeboot/nodeboot/internal/shared/blocking"
	"github.com/nodeboot/nodeboot/internal/shared/cli"
	"github.com/nodeboot/nodeboot/internal/shared/printable"
)

// keyFlags are shared by the commands that sign.
type keyFlags struct {
	// flag is what the command calls the flag for name.
	flag     string
	name     string
	lifetime lifetime
}

func (f *keyFlags) add(cmd *cobra.Command, flag string) {
	f.flag = flag
	cmd.Flags().StringVar(&f.name, flag, "",
		"sign with `KEY`: a private key file, the .pub file of a key in the ssh-agent, or awskms:ID")
	cmd.Flags().Var(&f.lifetime, "expires", "let the signature expire after `DURATION`, such as 12h or 90d, or never")
}

// check refuses an empty key, which is a variable that was not set, and other flags that need a key.
func (f *keyFlags) check(cmd *cobra.Command, needingKey ...string) error {
	for _, flag := range append(needingKey, f.flag, "expires") {
		if f.name == "" && cmd.Flags().Changed(flag) {
			return cli.Usagef("--%s needs a key to sign with: --%s KEY", flag, f.flag)
		}
	}
	return nil
}

func (f *keyFlags) open(ctx context.Context, account *account) (signing.Signer, error) {
	key, err := signing.Open(ctx, f.name, account.keyAccess())
	return signing.Signer{Key: key, Lifetime: time.Duration(f.lifetime)}, err
}

func (a *account) keyAccess() signing.Access {
	return signing.Access{AWS: a.cloud().AWS, AgentSocket: os.Getenv("SSH_AUTH_SOCK"), AskPassphrase: askPassphrase}
}

// askPassphrase asks on the terminal itself, since the config may come through the standard input.
func askPassphrase(ctx context.Context, path string) ([]byte, error) {
	noTerminal := errors.New("there is no terminal to ask on")
	tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return nil, noTerminal
	}
	defer tty.Close()
	descriptor := int(tty.Fd())
	state, err := term.GetState(descriptor)
	if err != nil {
		return nil, noTerminal
	}
	defer func() { _ = term.Restore(descriptor, state) }() // an interrupt would leave the echo off
	fmt.Fprintf(tty, "Passphrase for %s: ", printable.Line(path))
	defer fmt.Fprintln(tty)
	passphrase, err := blocking.Call(ctx, 0, func() ([]byte, error) { return term.ReadPassword(descriptor) })
	if err != nil {
		return nil, errors.New("none was given")
	}
	return passphrase, nil
}

// lifetime is a flag's duration, which may also be in days. It is 0 for never.
type lifetime time.Duration

func (l *lifetime) Set(text string) error {
	const day = 24 * time.Hour
	parsed, err := time.ParseDuration(text)
	if number, isDays := strings.CutSuffix(text, "d"); isDays {
		var days int64
		days, err = strconv.ParseInt(number, 10, 16)
		parsed = time.Duration(days) * day
	}
	if text != "never" && (err != nil || parsed < time.Second) {
		return errors.New("write a duration such as 12h or 90d, or never")
	}
	*l = lifetime(parsed)
	return nil
}

func (l *lifetime) String() string {
	if *l == 0 {
		return ""
	}
	return time.Duration(*l).String()
}

func (*lifetime) Type() string { return "duration" }
