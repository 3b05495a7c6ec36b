package wire

import (
	"fmt"
	"net/url"
	"strings"

	"tailrace/internal/event"
)

// Subject returns the NATS subject of a change. Different namespaces always
// get different subjects.
func Subject(prefix string, ns event.Namespace, op event.Op) string {
	return prefix + "." + SubjectToken(ns.DB) + "." + SubjectToken(ns.Collection) + "." + string(op)
}

// SubjectToken turns a name into one token of a subject.
func SubjectToken(name string) string { return escape(name, plainByte) }

func plainByte(c byte) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '-'
}

// ParseSubject undoes Subject. It reports false for any other subject.
func ParseSubject(prefix, subject string) (event.Namespace, event.Op, bool) {
	rest, ok := strings.CutPrefix(subject, prefix+".")
	tokens := strings.Split(rest, ".")
	if !ok || len(tokens) != 3 {
		return event.Namespace{}, "", false
	}
	db, errDB := url.PathUnescape(tokens[0])
	collection, errCollection := url.PathUnescape(tokens[1])
	ns := event.Namespace{DB: db, Collection: collection}
	return ns, event.Op(tokens[2]), errDB == nil && errCollection == nil
}

// NamespaceHeader returns the value of HeaderNamespace: the namespace as it is
// written, but for what a header cannot hold.
func NamespaceHeader(ns event.Namespace) string { return HeaderValue(ns.String()) }

// escape writes each byte that is not allowed as %XX.
func escape(name string, allowed func(byte) bool) string {
	plain := 0
	for plain < len(name) && allowed(name[plain]) {
		plain++
	}
	if plain == len(name) {
		return name
	}
	var b strings.Builder
	for _, c := range []byte(name) {
		if allowed(c) {
			b.WriteByte(c)
		} else {
			fmt.Fprintf(&b, "%%%02X", c)
		}
	}
	return b.String()
}
