package uri

import "testing"

func TestAPrefixHoldsOnlyWhatIsBeneathIt(t *testing.T) {
	for _, c := range []struct {
		prefix, location string
		want             bool
	}{
		{"s3://boot", "s3://boot/a", true},
		{"s3://boot/", "S3://boot/a/b?versionId=1", true},
		{"s3://boot", "s3://boot-evil/a", false},
		{"s3://boot", "gs://boot/a", false},
		{"s3://boot/prod", "s3://boot/prod/a", true},
		{"s3://boot/prod", "s3://boot/production/a", false},
		{"s3://boot/a.yaml", "s3://boot/a.yaml?versionId=1", true},
		{"s3://boot/a.yaml", "s3://boot/a.yaml?other", false},
		{"s3://boot/prod/", "s3://boot/prod/../dev/a", false},
		{"https://h/a/", "https://H:443/a/b?c=../d", true},
		{"https://h/a/", "https://user:password@h/a/b", true},
		{"https://h/a/", "https://h/a/b..c", true},
		{"https://h/a/", "http://h/a/b", false},
		{"https://h", "https://h:8443/a", false},
		{"https://h", "https://h.evil/a", false},
		{"https://h", "https://h@evil/a", false},
		{"https://h", "https://evil/?https://h/", false},
		{"https://h/a/", "https://h/a%2Fb", false},
		{"https://h/a/", "https://h/a/../b", false},
		{"https://h/a/", "https://h/a/%2E%2e/b", false},
		{"https://h/a/", "https://h/a/..%2fb", false},
		{"https://h/a/", "https://h/a/%252e%252e/b", false},
		{"https://h/a/", `https://h/a/..\b`, false},
		{"https://h/a/", "https://h/a/..;/b", false},
		{"https://h/org/", "git::https://h/org/site.git//roles?ref=main", true},
		{"git::ssh://git@h/org", "git::ssh://git@h:22/org/site.git", true},
		{"https://h/org/", "git::https://h/other/site.git", false},
		{"https://h/", "/etc/a", false},
	} {
		prefix, err := ParsePrefix(c.prefix)
		if got := prefix.Holds(c.location); got != c.want || err != nil {
			t.Errorf("%s holds %s: got %v (error %v), want %v", c.prefix, c.location, got, err, c.want)
		}
	}
}

func TestParsePrefixRefuses(t *testing.T) {
	for _, text := range []string{
		"", "boot", "/opt", "s3://", "ftp://h/", "s3://boot/*", "https://h/?a", "s3://boot/$(tag.a)/", "https://h/a/../",
		"https://user:password@h/",
	} {
		if prefix, err := ParsePrefix(text); err == nil {
			t.Errorf("%q: got %v, want an error", text, prefix)
		}
	}
}
