package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"tailrace/test/testenv"
)

var (
	helpCommands = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
	helpCommand  = regexp.MustCompile(`(?m)^  (\S+)`)
	helpUsage    = regexp.MustCompile(`Usage:\n  (tailrace(?: [a-z]+)*)`)
	// helpFlag matches "  -y, --yes[=true|false]   do not ask" and "  --name NAME   the pipeline's NAME (name)".
	helpFlag = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)(\[=\S+\]| \S+)?  +.*?(\([^()]*\))?$`)
)

// helpedFlag is one line of a command's help.
type helpedFlag struct {
	short, long string
	// value is its placeholder, and note its configuration key or its default.
	value, note string
}

func flagsIn(help string) (flags []helpedFlag) {
	for _, match := range helpFlag.FindAllStringSubmatch(help, -1) {
		value := regexp.MustCompile(`[A-Z]+`).ReplaceAllString(match[3], "TEXT") // any word will do for it
		flags = append(flags, helpedFlag{short: match[1], long: match[2], value: value, note: match[4]})
	}
	return flags
}

// uses returns arguments that give the flag in each of its forms.
func (f helpedFlag) uses() []string {
	value := "1" // which is a number, a text and true
	if f.value == " duration" {
		value = "1s"
	}
	if f.short == "" {
		return []string{f.long + "=" + value}
	}
	return []string{f.long + "=" + value, f.short + "=" + value}
}

func TestUpgradeKeepsCommandsAndFlags(t *testing.T) {
	eachRelease(t, func(t *testing.T, release testenv.Release) {
		commands, flags := newWorld(t).wantCommandKept(release, nil)
		if commands < 15 || flags < 100 {
			t.Errorf("only %d commands and %d flags were found in the help", commands, flags)
		}
	})
}

// wantCommandKept checks a command and those below it, and counts them and their flags.
func (w *world) wantCommandKept(release testenv.Release, command []string) (commands, flags int) {
	w.Helper()
	args := slices.Concat(command, []string{"--help=true"})
	var oldHelp string
	w.as(release, func() { oldHelp = w.output(args...) })
	oldFlags := flagsIn(oldHelp)
	for _, flag := range oldFlags {
		args = append(args, flag.uses()...)
	}
	// With --help among them the flags are parsed, and nothing runs.
	newHelp := w.output(args...)
	if !slices.Equal(captures(helpUsage, oldHelp), captures(helpUsage, newHelp)) {
		w.Errorf("%v is no longer a command", command)
	}
	for _, flag := range oldFlags {
		if !slices.Contains(flagsIn(newHelp), flag) {
			w.Errorf("%v no longer has the flag %v", command, flag)
		}
	}

	commands = 1
	flags = len(oldFlags)
	for _, name := range captures(helpCommand, strings.Join(captures(helpCommands, oldHelp), "")) {
		moreCommands, moreFlags := w.wantCommandKept(release, slices.Concat(command, []string{name}))
		commands += moreCommands
		flags += moreFlags
	}
	return commands, flags
}
