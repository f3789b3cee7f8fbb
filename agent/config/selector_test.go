package config

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"
)

func TestSelectorsAreThoseOfKubernetes(t *testing.T) {
	for _, text := range []string{
		"", " ", "a", "!a", "! a", "a=b", "a==b", "a!=b", "a = b", "a=", "a=b,c=d", "a=b, !c", "example.com/a=b",
		"k8s-app in (cilium, kube-proxy)", "a in(b)", "a notin (b),c", "a in ()", "a in (b,)",
		"a,", ",a", "a b", "a=b c", "a=b=c", "!a=b", "a in b", "a in (b", "a in (b c)", "ain (b)", "a: b", "=b", "a=é",
		"a=b;c=d", "(a)", "a=(b)", "A/b=c", "a=-b",
	} {
		_, err := labels.Parse(text)
		if got, want := isSelector(text), err == nil; got != want {
			t.Errorf("%q: got %t, and Kubernetes says: %v", text, got, err)
		}
	}
}
