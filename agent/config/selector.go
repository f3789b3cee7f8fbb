package config

import (
	"slices"
	"strings"
)

// This file checks label selectors. Kubernetes' own parser would bring its modules to all who import this package.

// requirement matches the first one of a selector, with the comma behind it. Its groups are keys and values.
var requirement = lazyRegexp(`^\s*(?:!\s*([^\s,]+)|([^\s,!=()]+)` +
	`(?:\s*(?:==|!=|=)\s*([^\s,]*)|\s+(?:in|notin)\s*\(([^()]*)\))?)\s*(,|$)`)

func isSelector(text string) bool {
	if strings.TrimSpace(text) == "" {
		return true
	}
	for {
		found := requirement().FindStringSubmatch(text)
		if found == nil {
			return false
		}
		key := found[1] + found[2]
		values := strings.Split(found[3]+found[4], ",")
		isInvalid := func(value string) bool { return !labelName().MatchString(strings.TrimSpace(value)) }
		if !isQualified(key) || slices.ContainsFunc(values, isInvalid) {
			return false
		}
		if found[5] == "" {
			return true
		}
		text = text[len(found[0]):]
	}
}
