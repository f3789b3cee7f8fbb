package config

import (
	"net/netip"
	"strings"
)

// Network is applied before includes and scripts are fetched.
type Network struct {
	Proxy *Proxy        `key:"proxy" doc:"For nodeboot, its scripts, containerd, Docker and the kubelet. Never for the metadata service."`
	Hosts []HostEntry   `key:"hosts" doc:"Entries for a marked block of /etc/hosts."`
	Trust []Certificate `key:"trust" doc:"CAs for the system's trust store and for nodeboot's own fetches."`
}

// Proxy is an HTTP proxy.
type Proxy struct {
	Definition
	HTTP    Text     `key:"http,url" doc:"The proxy for http:// URLs."`
	HTTPS   Text     `key:"https,url" doc:"The proxy for https:// URLs."`
	NoProxy []string `key:"noProxy" doc:"Hosts, .domains and CIDR ranges that are reached directly."`
}

func (p *Proxy) check(at place) {
	if !at.has("http") && !at.has("https") {
		at.missing("http", "https")
	}
	for key, proxy := range map[string]*Text{"http": &p.HTTP, "https": &p.HTTPS} {
		if *proxy != "" && parseWebURL(*proxy) == nil {
			at.fail(key, "must be a URL, such as http://proxy:3128")
			*proxy = ""
		}
	}
	for i, name := range p.NoProxy {
		if name == "" || strings.ContainsAny(name, ", \t\n\r") {
			at.failItem("noProxy", i, "must be one host, .domain or range")
		}
	}
}

// HostEntry is a line of /etc/hosts.
type HostEntry struct {
	IP    string   `key:"ip,required" doc:"An IPv4 or IPv6 address."`
	Names []string `key:"names,required,single" doc:"The names that resolve to it."`
}

var hostName = lazyRegexp(`^\w[\w.-]{0,252}$`)

func (h *HostEntry) check(at place) {
	ip, err := netip.ParseAddr(h.IP)
	valid := err == nil && ip.Zone() == ""
	if h.IP != "" && !valid {
		at.fail("ip", "%.60q is not an IP address", h.IP)
	}
	for i, name := range h.Names {
		if !hostName().MatchString(name) {
			at.failItem("names", i, "%.60q is not a host name", name)
		}
	}
}

// Certificate is one or more CAs in PEM.
type Certificate struct {
	Definition
	Source  Text     `key:"source,short,source" doc:"A URL or a path."`
	SHA256  string   `key:"sha256,digest" doc:"The expected SHA-256 of source."`
	Headers *Headers `key:"headers" doc:"HTTP headers for the request, such as Authorization."`
	Content string   `key:"content" doc:"The certificates in PEM, instead of source."`
}

func (c *Certificate) check(at place) {
	at.exactlyOne("source", "content")
	at.only("source", "sha256", "headers")
	checkSource(at, "source", Source{c.Source, c.SHA256, c.Headers})
	if c.Content != "" && !strings.Contains(c.Content, "-----BEGIN CERTIFICATE-----") {
		at.fail("content", "is not a certificate in PEM")
	}
}
