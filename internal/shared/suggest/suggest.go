// Package suggest finds the word that someone meant to type.
package suggest

import (
	"strings"

	"github.com/agnivade/levenshtein"
)

// Nearest returns the known word that is most like word, or "" if none is close.
func Nearest(word string, known []string) string {
	word = fold(word)
	best := ""
	bestDistance := max(2, len(word)/3) + 1
	for _, candidate := range known {
		d := levenshtein.ComputeDistance(word, fold(candidate))
		if d < bestDistance {
			best, bestDistance = candidate, d
		}
	}
	return best
}

// Typo is Nearest for when a word that is not known may well be right: it allows two wrong letters at most.
func Typo(word string, known []string) string {
	nearest := Nearest(word, known)
	if nearest == "" || levenshtein.ComputeDistance(fold(word), fold(nearest)) > 2 {
		return ""
	}
	return nearest
}

var separators = strings.NewReplacer("_", "", "-", "")

func fold(word string) string { return strings.ToLower(separators.Replace(word[:min(len(word), 64)])) }
