package nats

import (
	"fmt"
	"slices"
	"strings"
)

// AtLeast reports whether a server's version is a release, such as 2, 12, or a later one. What cannot be read is not.
func AtLeast(version string, release ...int) bool {
	var major, minor, patch int
	_, _ = fmt.Sscanf(version, "%d.%d.%d", &major, &minor, &patch)
	return slices.Compare([]int{major, minor, patch}, release) >= 0
}

// CanFilter reports whether a consumer with these filter subjects gets all of their messages. Before NATS 2.12.4, one
// can skip and miscount messages if, after the same tokens, one filter has * where another has a name.
func CanFilter(version string, subjects []string) bool {
	if AtLeast(version, 2, 12, 4) {
		return true
	}
	// continuesWithStar is keyed by a filter's first tokens.
	continuesWithStar := map[string]bool{}
	for _, subject := range subjects {
		start := ""
		for token := range strings.SplitSeq(subject, ".") {
			if other, seen := continuesWithStar[start]; seen && other != (token == "*") {
				return false
			}
			continuesWithStar[start] = token == "*"
			start += token + "."
		}
	}
	return true
}
