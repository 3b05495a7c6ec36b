package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"slices"
	"strconv"
	"strings"
)

// Action is what happens to a value. Of two, the greater is the stricter.
type Action int

// The actions.
const (
	Pass Action = iota
	Hash
	Mask
	Drop
)

func (a Action) String() string { return [...]string{"pass", "hash", "mask", "drop"}[a] }

// Masked is what a masked value becomes.
const Masked = "***"

// Rule applies an action to every value at a path.
type Rule struct {
	Action Action
	Path   Path
}

func (r Rule) String() string { return fmt.Sprintf("%s = [%q]", r.Action, r.Path) }

// Redaction is the rules of one entry, or of all that match a namespace.
type Redaction struct {
	Rules []Rule
	// Keeps has each entry's keep list. A field stays only if all of them name
	// it. _id always stays.
	Keeps    [][]Path
	KeysOnly bool
}

// NewRedaction returns the rules of one entry.
func NewRedaction(drop, mask, hash, keep []Path, keysOnly bool) Redaction {
	r := Redaction{KeysOnly: keysOnly}
	for action, paths := range [][]Path{Hash: hash, Mask: mask, Drop: drop} {
		for _, path := range paths {
			r.Rules = append(r.Rules, Rule{Action(action), path})
		}
	}
	if len(keep) > 0 {
		r.Keeps = [][]Path{keep}
	}
	return r
}

// Empty reports whether there is nothing to do.
func (r Redaction) Empty() bool { return len(r.Rules) == 0 && len(r.Keeps) == 0 && !r.KeysOnly }

// SearchTags is the field in which Queryable Encryption keeps a tag for each encrypted value that can be queried.
const SearchTags Path = "__safeContent__"

// WithImplied returns the rules to enforce. A tag is made from its field's value, and does not say from which field's.
// So a rule on any field but _id, which cannot be encrypted, drops them all.
func (r Redaction) WithImplied() Redaction {
	if slices.ContainsFunc(r.Rules, func(rule Rule) bool { return !IDPath.covers(rule.Path) }) {
		r.Rules = append(slices.Clip(r.Rules), Rule{Drop, SearchTags})
	}
	return r
}

// Fingerprint is the same for the same rules and key. mac is nil if there is no key.
// It is stored in the checkpoint and made from r as fmt prints it, so a new field
// in Redaction, or a change to Rule.String, would make unchanged rules look changed.
func (r Redaction) Fingerprint(mac hash.Hash) string {
	if mac == nil {
		mac = sha256.New()
	}
	mac.Write(fmt.Append([]byte("\xffrules"), r))
	return hex.EncodeToString(mac.Sum(nil)[:8])
}

// Paths returns the paths of the rules that have an action.
func (r Redaction) Paths(action Action) []Path {
	var paths []Path
	for _, rule := range r.Rules {
		if rule.Action == action {
			paths = append(paths, rule.Path)
		}
	}
	return paths
}

func (r Redaction) with(other Redaction) Redaction {
	return Redaction{
		Rules:    slices.Concat(r.Rules, other.Rules),
		Keeps:    slices.Concat(r.Keeps, other.Keeps),
		KeysOnly: r.KeysOnly || other.KeysOnly,
	}
}

// Lacks returns what must be added to r, in the configuration's words, for it
// to hide all that other hides. In doubt, a rule is lacking.
func (r Redaction) Lacks(other Redaction) []string {
	var lacking []string
	if other.KeysOnly && !r.KeysOnly {
		lacking = append(lacking, "keys_only = true")
	}
	for _, action := range []Action{Drop, Mask, Hash} {
		paths := slices.DeleteFunc(other.Paths(action), func(p Path) bool { return r.enforces(Rule{action, p}) })
		if len(paths) > 0 {
			lacking = append(lacking, fmt.Sprintf("%s = %s", action, tomlList(paths)))
		}
	}
	for _, theirs := range other.Keeps {
		keepsMore := func(p Path) bool { return !IDPath.covers(p) && !anyCovers(theirs, p) }
		narrower := func(ours []Path) bool { return !slices.ContainsFunc(ours, keepsMore) }
		if !r.KeysOnly && !slices.ContainsFunc(r.Keeps, narrower) {
			lacking = append(lacking, "keep = "+tomlList(theirs))
		}
	}
	return lacking
}

// enforces reports whether r hides all that the rule hides, and at least as strictly.
func (r Redaction) enforces(rule Rule) bool {
	if r.hasRuleFor(rule) {
		return true
	}
	// Neither keys_only nor keep hides _id.
	leavesOut := func(keep []Path) bool { return !slices.ContainsFunc(keep, rule.Path.meets) }
	return !rule.Path.meets(IDPath) && (r.KeysOnly || slices.ContainsFunc(r.Keeps, leavesOut))
}

func (r Redaction) hasRuleFor(rule Rule) bool {
	asStrict := func(own Rule) bool { return own.Action >= rule.Action && own.Path.covers(rule.Path) }
	return slices.ContainsFunc(r.Rules, asStrict)
}

// Withholds says why consumers get no value at a path that names one field, or returns "". A hash counts as a value.
func (r Redaction) Withholds(path Path) string {
	why, action, isPartial := r.treatment(path)
	switch {
	case action > Hash:
		return why
	case isPartial:
		return whyDropped
	}
	return ""
}

// Hides says what becomes of the value at a path, and why. One of which some fields are kept counts as passed.
func (r Redaction) Hides(path Path) (why string, action Action) {
	why, action, _ = r.treatment(path)
	return why, action
}

const whyDropped = "it is dropped, or is not among those to keep"

func (r Redaction) treatment(path Path) (why string, action Action, isPartial bool) {
	if r.KeysOnly && !IDPath.covers(path) {
		return "keys_only leaves it out", Drop, false
	}
	state := r.Start()
	for _, name := range path.Segments() {
		if state.Action == Hash {
			return "what holds it is hashed as a whole", Drop, false
		}
		state = state.Step([]byte(name))
	}
	whys := map[Action]string{Hash: "it is hashed", Mask: "it is masked", Drop: whyDropped}
	return whys[state.Action], state.Action, state.Partial
}

func anyCovers(paths []Path, q Path) bool {
	return slices.ContainsFunc(paths, func(p Path) bool { return p.covers(q) })
}

func tomlList(paths []Path) string {
	quoted := make([]string, len(paths))
	for i, p := range paths {
		quoted[i] = strconv.Quote(string(p))
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// Check refuses a rule that would take a document's identity away.
func (r Rule) Check() error {
	if r.Action >= Mask && (r.Path.Shallowest() == Wildcard || IDPath.covers(r.Path.Shallowest())) {
		return fmt.Errorf("%q: to %s _id would leave consumers unable to tell documents apart; hash it instead",
			r.Path, r.Action)
	}
	return nil
}
