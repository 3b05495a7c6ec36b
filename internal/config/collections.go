package config

import (
	"slices"
	"strings"

	"tailrace/internal/conn"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// buildRules checks the collections. --watch or TAILRACE_WATCH decides which
// namespaces are watched, but the file's entries still apply to them.
func (l *loader) buildRules(flags []string) {
	c := &l.config
	opts := rules.Options{
		Exclude: c.Source.Exclude, CheckpointDB: c.Checkpoint.Database, After: c.Source.FullDocument, Before: c.Source.BeforeChange,
	}
	for i, entry := range c.Collections {
		key := itemKey("collection", i)
		if entry.Name == (rules.Pattern{}) {
			l.fail(key+".name", "is required")
			continue
		}
		opts.Watch = append(opts.Watch, entry.Name)
		opts.Entries = append(opts.Entries, l.entry(key, entry))
	}

	origin, listed := "--watch", splitList(strings.Join(flags, ","))
	if len(flags) == 0 {
		origin, listed = envWatch, splitList(l.env[envWatch])
	}
	if len(listed) > 0 {
		opts.Watch = l.patterns(origin, listed)
	} else if len(c.Collections) == 0 && l.need != NeedRecord {
		l.fail("collection", "nothing is watched; add a [[collection]] with a name, --watch or %s", envWatch)
	}

	var errs []error
	c.Rules, errs = rules.New(opts)
	for _, err := range errs {
		l.problems = append(l.problems, "collection: "+err.Error())
	}
}

func (l *loader) entry(key string, c Collection) rules.Entry {
	e := rules.Entry{
		Pattern: c.Name, Operations: c.Operations, After: c.FullDocument, Before: c.BeforeChange,
		Where: c.Where, Match: c.Match, Ignored: c.Ignored, Key: c.Key, Snapshot: c.Snapshot,
		Redaction: rules.NewRedaction(c.Drop, c.Mask, c.Hash, c.Keep, c.KeysOnly),
	}
	for _, rule := range e.Redaction.Rules {
		if err := rule.Check(); err != nil {
			l.fail(key+"."+rule.Action.String(), "%v", err)
		}
	}
	if len(c.Hash) > 0 && l.config.Redaction.Key == "" {
		l.fail("redaction.key", "is required, because %s.hash is set; make one with: openssl rand -hex 32", key)
	}
	return e
}

func (l *loader) buildKeys() {
	r := l.config.Redaction
	short := func(key conn.Secret) bool { return len(key) < seal.MinKeyBytes }
	// An empty key is most likely a secret that failed to arrive.
	if l.isSet("redaction.key") && short(r.Key) {
		l.fail("redaction.key", "want %d bytes or more, not %d", seal.MinKeyBytes, len(r.Key))
	}
	if slices.ContainsFunc(r.PreviousKeys, short) {
		l.fail("redaction.previous_keys", "want %d bytes or more in each", seal.MinKeyBytes)
	}
	previous := make([]string, len(r.PreviousKeys))
	for i, key := range r.PreviousKeys {
		previous[i] = string(key)
	}
	var err error
	if l.config.Keys, err = seal.NewKeyring(string(r.Key), previous...); err != nil {
		l.fail("redaction.key", "%v", err)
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
