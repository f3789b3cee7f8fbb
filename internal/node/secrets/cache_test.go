package secrets

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nodeboot/nodeboot/agent/config"
)

func TestOnlyARemoteSecretIsKeptAndOnlyForAMinute(t *testing.T) {
	for secret, want := range map[config.Secret][]string{"ssm:a": {"1", "1", "2"}, "file:/a": {"1", "2", "3"}} {
		synctest.Test(t, func(t *testing.T) {
			reads := 0
			cache := Cache{Source: func(context.Context, config.Secret) (string, error) {
				reads++
				return fmt.Sprint(reads), nil
			}}
			var got []string
			for range 3 {
				value, _ := cache.Read(t.Context(), secret)
				got = append(got, value)
				time.Sleep(40 * time.Second)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: got the reads %v, want %v", secret, got, want)
			}
		})
	}
}
