package images

import "testing"

func TestQualify(t *testing.T) {
	for image, want := range map[string]string{
		"busybox":            "docker.io/library/busybox:latest",
		"acme/a:1":           "docker.io/acme/a:1",
		"localhost/a":        "localhost/a:latest",
		"r.test:5000/a":      "r.test:5000/a:latest",
		"r.test/a@sha256:00": "r.test/a@sha256:00",
	} {
		if got := qualify(image); got != want {
			t.Errorf("qualify(%q) = %q, want %q", image, got, want)
		}
	}
}
