package cluster

import (
	"errors"
	"strings"

	"github.com/nodeboot/nodeboot/bootstrap"
	"github.com/nodeboot/nodeboot/internal/controller/provider"
)

// remedies replace those that speak of a node and its config.
var remedies = map[bootstrap.Reason]string{
	bootstrap.ConfigInvalid:          "Fix the file at the line shown. cluster up --dry-run checks it again.",
	bootstrap.CredentialsUnavailable: "Sign in to the cloud, or set its credentials in the environment.",
	bootstrap.ClusterUnavailable:     "See its status at the cloud. If it only needs longer, raise timeouts.cloud.",
	bootstrap.ManifestInvalid:        "Fix in the manifest what the message names.",
	bootstrap.CheckFailed:            "Fix the cause that the pod's log gives, or raise the pod's time limits.",
	bootstrap.ImagePullFailure:       "Check the image's name and tag, and that the nodes can pull from its registry.",
}

// Describe returns an error of this package as an event, with a reason and a remedy. It is not redacted.
func Describe(err error) bootstrap.Event {
	failure := bootstrap.AsFailure(err, bootstrap.APIServerUnreachable)
	_, isFromNodes := errors.AsType[provider.NodeFailures](err)
	if own := remedies[failure.Reason]; own != "" && !isFromNodes {
		failure.Hint = strings.Replace(failure.Hint, failure.Reason.Remedy(), own, 1)
	}
	return bootstrap.Event{
		Message: err.Error(),
		Detail:  bootstrap.Detail{Reason: failure.Reason, Hint: failure.Hint, Error: failure.Cause},
	}
}

// needsPrune is the error for a pool that can only be replaced.
type needsPrune struct{ error }

func (n needsPrune) Unwrap() error { return n.error }

const replaceHint = "Once the file is right, cluster up --prune deletes the pool and creates it anew."

func withReplaceHint(err error) error {
	failure := bootstrap.AsFailure(err, bootstrap.PoolFailed)
	failure.Hint += "\n" + replaceHint
	return needsPrune{failure}
}

// NeedsPrune reports whether up can go on after an error only with --prune.
func NeedsPrune(err error) bool {
	_, ok := errors.AsType[needsPrune](err)
	return ok
}
