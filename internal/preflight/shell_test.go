package preflight

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"
)

func TestACommandShowsEveryCharacterAndMeansTheSameToAShell(t *testing.T) {
	names := []string{"a  b", "it's", "a\u202eb'\\7", "line\nbreak", "no\u00a0break", "$(id)", "заказы"}
	for _, name := range names {
		line := Command("printf", "%s", name)
		out, err := exec.CommandContext(t.Context(), "bash", "-c", line).Output()
		if err != nil || string(out) != name ||
			strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q gives %q, want %q: %v", line, out, name, err)
		}
	}
}
