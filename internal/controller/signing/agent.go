package signing

import (
	"context"
	"errors"
	"fmt"
	"net"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"github.com/nodeboot/nodeboot/internal/shared/signature"
)

// inAgent finds a key in the ssh-agent. The connection lasts as long as ctx.
func inAgent(ctx context.Context, socket string, public signature.Signer) (ssh.Signer, error) {
	if socket == "" {
		return nil, errors.New("its private key must be in an ssh-agent, and SSH_AUTH_SOCK names none")
	}
	connection, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return nil, fmt.Errorf("the ssh-agent: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = connection.Close() }) // also ends the wait for a touch or a confirmation
	signers, err := agent.NewClient(connection).Signers()
	if err != nil {
		return nil, fmt.Errorf("the ssh-agent: %w", err)
	}
	for _, signer := range signers {
		if ssh.FingerprintSHA256(signer.PublicKey()) == public.Fingerprint() {
			return signer, nil
		}
	}
	return nil, fmt.Errorf("the ssh-agent does not have %s: add it with ssh-add", public.Fingerprint())
}
