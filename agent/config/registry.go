package config

import "slices"

// Registry is a container registry with a CA of its own, or with mirrors.
type Registry struct {
	Definition
	Conditional
	Host    string      `key:"host,required" doc:"HOST or HOST:PORT, as in image names. For mirrors, _default means all that have no entry."`
	CA      Certificate `key:"ca" doc:"The registry's CA, for containerd and Docker."`
	Mirrors *[]string   `key:"mirrors,single,url" doc:"Where containerd looks first for its images, in order."`
}

// HasCA reports whether ca is set.
func (r Registry) HasCA() bool { return r.CA.Source != "" || r.CA.Content != "" }

// MirrorURLs returns the URLs of mirrors.
func (r Registry) MirrorURLs() []string {
	if r.Mirrors == nil {
		return nil
	}
	return *r.Mirrors
}

var (
	registryHost = lazyRegexp(`^(\w[\w.-]{0,252}(:\d{1,5})?)?$`)
	mirrorURL    = lazyRegexp(`^https?://(\w[\w.-]*|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w.~%+/-]*)?$`)
)

func (r *Registry) check(at place) {
	if !registryHost().MatchString(r.Host) {
		at.fail("host", "must be HOST or HOST:PORT, without a scheme")
	}
	if !at.has("ca") && !at.has("mirrors") {
		at.missing("ca", "mirrors")
	}
	for i, mirror := range r.MirrorURLs() {
		switch {
		case !mirrorURL().MatchString(mirror):
			at.failItem("mirrors", i, "must be an https:// or http:// URL, without a password or a query")
		case slices.Index(r.MirrorURLs(), mirror) < i:
			at.failItem("mirrors", i, "%s is listed twice", mirror)
		}
	}
}
