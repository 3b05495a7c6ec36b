package config

import (
	"strings"

	"tailrace/internal/rules"
)

// buildRules checks the collections. --watch or TAILRACE_WATCH decides which
// namespaces are watched, but the file's entries still apply to them.
func (l *loader) buildRules(flags []string) {
	c := &l.config
	opts := rules.Options{
		CheckpointDB: c.Checkpoint.Database, After: c.Source.FullDocument, Before: c.Source.BeforeChange,
	}
	if !l.failed["source.exclude"] {
		opts.Exclude = c.Source.Exclude
	}
	for i, entry := range c.Collections {
		key := itemKey("collection", i)
		if entry.Name == (rules.Pattern{}) {
			l.fail(key+".name", "is required")
			continue
		}
		opts.Watch = append(opts.Watch, entry.Name)
		opts.Entries = append(opts.Entries, rules.Entry{Pattern: entry.Name, Operations: entry.Operations})
	}

	origin, listed := "--watch", splitList(strings.Join(flags, ","))
	if len(flags) == 0 {
		origin, listed = envWatch, splitList(l.env[envWatch])
	}
	if len(listed) > 0 {
		opts.Watch = l.patterns(origin, listed)
	} else if len(c.Collections) == 0 {
		l.fail("collection", "nothing is watched; add a [[collection]] with a name, --watch or %s", envWatch)
	}

	var errs []error
	c.Rules, errs = rules.New(opts)
	for _, err := range errs {
		l.problems = append(l.problems, "collection: "+err.Error())
	}
}

func (l *loader) patterns(origin string, texts []string) []rules.Pattern {
	var patterns []rules.Pattern
	for _, text := range texts {
		if p, err := rules.ParsePattern(text); err != nil {
			l.fail(origin+" "+text, "%v", err)
		} else {
			patterns = append(patterns, p)
		}
	}
	return patterns
}
