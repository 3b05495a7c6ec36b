package config

import (
	"slices"
	"strings"

	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// buildRules checks the collections. --watch or TAILRACE_WATCH decides which
// namespaces are watched, but the file's entries still apply to them.
func (c *checker) buildRules(watchFlags []string, env environment) {
	config := c.config
	opts := rules.Options{
		Exclude:      config.Source.Exclude,
		CheckpointDB: config.Checkpoint.Database,
		After:        config.Source.FullDocument,
		Before:       config.Source.BeforeChange,
	}
	for i, collection := range config.Collections {
		key := itemKey("collection", i)
		if collection.Name == (rules.Pattern{}) {
			c.fail(key+".name", "is required")
			continue
		}
		entry := c.buildEntry(key, collection)
		opts.Entries = append(opts.Entries, entry)
		if !entry.RulesOnly {
			opts.Watch = append(opts.Watch, collection.Name)
		}
	}

	origin := "--watch"
	watched := splitList(strings.Join(watchFlags, ","))
	if len(watchFlags) == 0 {
		origin = envWatch
		watched = splitList(env[envWatch])
	}
	if len(watched) > 0 {
		opts.Watch = c.parsePatterns(origin, watched)
	} else if !slices.ContainsFunc(config.Collections, Collection.watches) && c.need != NeedRecord {
		c.fail("collection", "nothing is watched; add a [[collection]] with a name, --watch or %s", envWatch)
	}

	set, errs := rules.New(opts)
	config.Rules = set
	c.failEntries("collection", errs)
}

func (c Collection) watches() bool { return c.Watch == nil || *c.Watch }

// failEntries records mistakes that lie between entries, and so belong to no one key.
func (c *checker) failEntries(list string, errs []error) {
	for _, err := range errs {
		c.problems = append(c.problems, list+": "+err.Error())
	}
}

func (c *checker) buildRedaction(key string, from Hiding) rules.Redaction {
	redaction := rules.NewRedaction(from.Drop, from.Mask, from.Hash, from.Keep, from.KeysOnly)
	for _, rule := range redaction.Rules {
		c.check(key+"."+rule.Action.String(), rule.Check())
	}
	if len(from.Hash) > 0 && c.config.Redaction.Key == "" {
		c.fail("redaction.key", "is required, because %s.hash is set; make one with: openssl rand -hex 32", key)
	}
	return redaction
}

func (c *checker) buildEntry(key string, from Collection) rules.Entry {
	return rules.Entry{
		Pattern: from.Name, Operations: from.Operations, After: from.FullDocument, Before: from.BeforeChange,
		Where: from.Where, Match: from.Match, Ignored: from.Ignored, Key: from.Key, Snapshot: from.Snapshot,
		RulesOnly: !from.watches(), Redaction: c.buildRedaction(key, from.Hiding), Reviewed: from.Reviewed,
	}
}

func (c *checker) parsePatterns(origin string, texts []string) []rules.Pattern {
	var patterns []rules.Pattern
	for _, text := range texts {
		pattern, err := rules.ParsePattern(text)
		if err != nil {
			c.fail(origin+" "+text, "%v", err)
			continue
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// buildKeys checks the redaction keys, and makes the keyring.
func (c *checker) buildKeys() {
	redaction := c.config.Redaction
	// An empty key is most likely a secret that failed to arrive.
	if c.isSet("redaction.key") && len(redaction.Key) < seal.MinKeyBytes {
		c.fail("redaction.key", "want %d bytes or more, not %d", seal.MinKeyBytes, len(redaction.Key))
	}
	var previous []string
	for _, key := range redaction.PreviousKeys {
		if len(key) < seal.MinKeyBytes {
			c.fail("redaction.previous_keys", "want %d bytes or more in each", seal.MinKeyBytes)
		}
		previous = append(previous, string(key))
	}
	keys, err := seal.NewKeyring(string(redaction.Key), previous...)
	c.check("redaction.key", err)
	c.config.Keys = keys
}
