// Package suggest finds the word that someone meant to type.
package suggest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that is most like word, or "" if none is close.
func Nearest(word string, known []string) string {
	fold := strings.NewReplacer("_", "", "-", "")
	word = strings.ToLower(fold.Replace(word[:min(len(word), 64)]))
	best := ""
	bestDistance := max(2, len(word)/3) + 1
	for _, candidate := range known {
		d := levenshtein.ComputeDistance(word, strings.ToLower(fold.Replace(candidate)))
		if d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}
