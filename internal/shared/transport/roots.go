package transport

import (
	"crypto/x509"
	"os"
)

// bundles are where distributions keep all their CAs in one file.
var bundles = []string{
	"/etc/ssl/certs/ca-certificates.crt", // Debian, Ubuntu, Alpine
	"/etc/pki/tls/certs/ca-bundle.crt",   // Red Hat, Amazon Linux
	"/etc/ssl/ca-bundle.pem",             // SUSE
}

// loadRoots returns the system's CAs: those of its bundle, or all that Go knows of.
func loadRoots(all bool) *x509.CertPool {
	pool := x509.NewCertPool()
	if all {
		if system, err := x509.SystemCertPool(); err == nil {
			pool = system
		}
	}
	// Go reads the bundle once for the life of the process, but a script may have added to it.
	pool.AppendCertsFromPEM(systemBundle())
	return pool
}

func systemBundle() []byte {
	files := bundles
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		files = []string{file}
	}
	for _, file := range files {
		if pem, err := os.ReadFile(file); err == nil {
			return pem
		}
	}
	return nil
}

// Bundle returns the trusted CAs in PEM, for another program. It is nil if they are only the system's.
func (t *Transport) Bundle() []byte {
	t.trustMu.Lock()
	defer t.trustMu.Unlock()
	if t.extra == "" && os.Getenv("SSL_CERT_FILE") == "" {
		return nil
	}
	return append(systemBundle(), "\n"+t.extra...)
}
