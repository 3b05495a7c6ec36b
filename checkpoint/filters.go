package checkpoint

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Filters stands for the keys of the configuration that decide which documents a consumer has, and under which keys.
// If they change, the consumer's copy is out of date although no document has changed.
type Filters struct {
	// Known is false in a record from before format 3.
	Known bool `json:"known"`
	// In each of these, the first match for a namespace applies.
	Where []Digest `json:"where,omitempty"`
	Match []Digest `json:"match,omitempty"`
	Key   []Digest `json:"key,omitempty"`
	// Placement has a list for each setting in rules.View.Placement.
	Placement [][]Digest `json:"placement,omitempty"`
}

// Digest stands for the value that one entry gives a key. It is empty for a value that is as good as none.
type Digest struct {
	Pattern string `json:"p"`
	Value   string `json:"v,omitempty"`
}

func filtersOf(view *rules.View, salt []byte) Filters {
	filters := Filters{
		Known: true,
		Where: digests(view.Shared.Where, "", salt),
		Match: digests(view.Shared.Match, "", salt),
		Key:   digests(view.Shared.Key, "_id", salt),
	}
	for _, setting := range view.Placement {
		filters.Placement = append(filters.Placement, digests(setting, "", salt))
	}
	return filters
}

func digests[T ~string](setting rules.Setting[T], standard T, salt []byte) (all []Digest) {
	for _, choice := range setting.Choices {
		digest := Digest{Pattern: choice.Pattern.String()}
		if choice.Value != standard {
			mac := hmac.New(sha256.New, salt)
			mac.Write([]byte(choice.Value))
			digest.Value = hex.EncodeToString(mac.Sum(nil)[:6])
		}
		all = append(all, digest)
	}
	return all
}

// Equal reports whether both are written alike.
func (f Filters) Equal(other Filters) bool {
	return f.Known == other.Known && slices.EqualFunc(f.lists(), other.lists(), slices.Equal)
}

// For returns a text that changes whenever one of the keys does for a collection.
func (f Filters) For(ns event.Namespace) (text string) {
	for _, list := range f.lists() {
		if at := slices.IndexFunc(list, func(d Digest) bool { return rules.PatternOf(d.Pattern).Match(ns) }); at >= 0 {
			text += list[at].Value
		}
		text += "/"
	}
	return strings.TrimRight(text, "/")
}

func (f Filters) lists() [][]Digest {
	return append([][]Digest{f.Where, f.Match, f.Key}, f.Placement...)
}
