package wire

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

// Template is a subject, a topic, a key or a header's value, with placeholders.
type Template string

// Placeholder is what stands between braces in a Template.
type Placeholder string

// The placeholders. Doc is written {doc.PATH}.
const (
	Prefix     Placeholder = "prefix"
	DB         Placeholder = "db"
	Collection Placeholder = "collection"
	Op         Placeholder = "op"
	ID         Placeholder = "id"
	Partition  Placeholder = "partition"
	Doc        Placeholder = "doc"
)

// The default templates.
const (
	DefaultSubject Template = "{prefix}.{db}.{collection}.{op}"
	TableSubject   Template = "{prefix}.{db}.{collection}.{id}"
	DefaultTopic   Template = "{prefix}.{db}.{collection}"
)

// Part is a placeholder, or the text between two.
type Part struct {
	Placeholder Placeholder
	// Text is the literal text, or the path of a Doc.
	Text string
}

// FromDocument reports whether the part's value depends on which document a message is about.
func (p Part) FromDocument() bool {
	return p.Placeholder == ID || p.Placeholder == Partition || p.Placeholder == Doc
}

// These keep a subject within what a NATS server takes on one line.
const (
	maxTemplate       = 256
	maxDocumentValues = 8
)

var placeholderText = regexp.MustCompile(`\{[^{}]*\}`)

// Parts splits a template that has been checked.
func (t Template) Parts() (parts []Part) {
	text, end := string(t), 0
	for _, at := range placeholderText.FindAllStringIndex(text, -1) {
		if at[0] > end {
			parts = append(parts, Part{Text: text[end:at[0]]})
		}
		name, path, _ := strings.Cut(text[at[0]+1:at[1]-1], ".")
		parts = append(parts, Part{Placeholder: Placeholder(name), Text: path})
		end = at[1]
	}
	if end < len(text) {
		parts = append(parts, Part{Text: text[end:]})
	}
	return parts
}

// Has reports whether the template uses any of some placeholders.
func (t Template) Has(placeholders ...Placeholder) bool {
	return slices.ContainsFunc(t.Parts(), func(p Part) bool { return slices.Contains(placeholders, p.Placeholder) })
}

// Paths returns those of its {doc.…} placeholders.
func (t Template) Paths() (paths []string) {
	for _, part := range t.Parts() {
		if part.Placeholder == Doc {
			paths = append(paths, part.Text)
		}
	}
	return paths
}

// Check finds the mistakes that a template can have wherever it is used.
func (t Template) Check() error {
	if t == "" || len(t) > maxTemplate {
		return fmt.Errorf("want 1 to %d bytes", maxTemplate)
	}
	values := 0
	for _, part := range t.Parts() {
		if err := part.check(); err != nil {
			return err
		}
		if part.FromDocument() {
			values++
		}
	}
	if strings.Contains(string(t), "{}") || strings.Contains(string(t), ".}") {
		return errPlaceholder
	}
	if values > maxDocumentValues {
		return fmt.Errorf("want at most %d placeholders for a document's values", maxDocumentValues)
	}
	return nil
}

var errPlaceholder = errors.New("the placeholders are {prefix}, {db}, {collection}, {op}, {id}, {partition}, " +
	"and {doc.PATH} such as {doc.customer.id}")

func (p Part) check() error {
	switch p.Placeholder {
	case "":
		if strings.ContainsAny(p.Text, "{}") {
			return errors.New("a brace has no partner")
		}
		if strings.ContainsFunc(p.Text, unicode.IsControl) {
			return errors.New("it has a control character")
		}
	case Doc:
		return checkPath(p.Text)
	case Prefix, DB, Collection, Op, ID, Partition:
		if p.Text != "" {
			return errPlaceholder
		}
	default:
		return fmt.Errorf("{%s} is unknown; %w", p.Placeholder, errPlaceholder)
	}
	return nil
}

func checkPath(text string) error {
	path, err := rules.ParsePath(text)
	if err != nil {
		return fmt.Errorf("{doc.%s}: %w", text, err)
	}
	isNoName := func(name string) bool { return strings.Contains(name, rules.Wildcard) || rules.IsNumeric(name) }
	if slices.ContainsFunc(strings.Split(text, "."), isNoName) {
		return fmt.Errorf("{doc.%s}: want one field, with no * and no array position", path)
	}
	return nil
}

// literalText returns the template with a stand-in for each placeholder.
func (t Template) literalText(standIn string) string {
	return placeholderText.ReplaceAllLiteralString(string(t), standIn)
}

var subjectText = regexp.MustCompile(`^[A-Za-z0-9_\x00-]+(\.[A-Za-z0-9_\x00-]+)*$`)

// CheckSubject is Check for a NATS subject. No two values share a token, so a subject always shows which was which.
func (t Template) CheckSubject() error {
	if err := t.Check(); err != nil {
		return err
	}
	const standIn = "\x00"
	text := t.literalText(standIn)
	if !strings.HasPrefix(string(t), "{prefix}.") {
		return errors.New(`a subject starts with "{prefix}."`)
	}
	if strings.Count(string(t), "{prefix}") > 1 {
		return errors.New("a subject has {prefix} only at its start")
	}
	if !subjectText.MatchString(text) {
		return errors.New("a subject has only placeholders, letters, digits, _ and -, with one dot between its tokens")
	}
	for i, token := range strings.Split(text, ".") {
		switch values := strings.Count(token, standIn); {
		case values > 1:
			return errors.New("a token has one placeholder at most; put a dot between them")
		case token[0] == '_' && (values > 0 || i == 1):
			return errors.New("the tokens that start with _ there are Tailrace's own")
		}
	}
	return nil
}

// CheckHeaderName refuses a name that a broker cannot take, or that someone else gives a meaning.
func CheckHeaderName(name string) error {
	lower := strings.ToLower(name)
	switch {
	case !headerName.MatchString(name):
		return errors.New("want a name of 1 to 128 letters, digits, and . _ -")
	case strings.HasPrefix(lower, "tailrace-"), strings.HasPrefix(lower, "nats-"), lower == "content-type":
		return errors.New("Content-Type, and the names that start with Tailrace- or Nats-, are taken")
	}
	return nil
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9._-]{1,128}$`)

// DocTokens returns what a subject has in place of each {doc.…} of its template's parts, as Value.Token wrote it. It
// returns nil if the subject does not fit them.
func DocTokens(parts []Part, prefix, subject string) (tokens []string) {
	for i, part := range parts {
		text := part.Text
		if part.Placeholder == Prefix {
			text = prefix
		} else if part.Placeholder != "" {
			text, _, _ = strings.Cut(subject, ".")
			if i+1 < len(parts) {
				restOfToken, _, _ := strings.Cut(parts[i+1].Text, ".")
				text = strings.TrimSuffix(text, restOfToken)
			}
		}
		rest, fits := strings.CutPrefix(subject, text)
		if !fits {
			return nil
		}
		subject = rest
		if part.Placeholder == Doc {
			tokens = append(tokens, text)
		}
	}
	return tokens
}

// Filter returns a NATS subject with wildcards for all that the template can give a collection.
func (t Template) Filter(prefix string, ns event.Namespace) string {
	names := strings.NewReplacer("{prefix}", prefix,
		"{db}", SubjectToken(ns.DB), "{collection}", SubjectToken(ns.Collection))
	tokens := strings.Split(Template(names.Replace(string(t))).literalText("*"), ".")
	for i, token := range tokens {
		if strings.Contains(token, "*") || token == "_tailrace" { // that name is escaped in some places
			tokens[i] = "*"
		}
	}
	return strings.Join(tokens, ".")
}
