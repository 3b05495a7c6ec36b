package preflight

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

var shellSafe = regexp.MustCompile(`^[\w-][\w.,:=/-]*$`)

// Command joins words into a command line, and quotes those that a shell would change.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		switch {
		case shellSafe.MatchString(word):
			quoted[i] = word
		case strings.ContainsFunc(word, isInvisible):
			quoted[i] = quoteWithEscapes(word)
		default:
			quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

func isInvisible(r rune) bool { return !unicode.IsPrint(r) }

// quoteWithEscapes spells out the characters that would not survive being shown and copied.
func quoteWithEscapes(word string) string {
	var out strings.Builder
	for _, r := range word {
		if !isInvisible(r) && r != '\'' && r != '\\' {
			out.WriteRune(r)
			continue
		}
		for _, b := range []byte(string(r)) {
			fmt.Fprintf(&out, `\%03o`, b)
		}
	}
	return "$'" + out.String() + "'"
}
