// Package sensitive finds the fields that look as if a rule should hide them, by their names and by their values. It
// guesses, so it only ever warns.
package sensitive

import (
	"regexp"
	"strings"
)

// Advice is what to do about a finding.
const Advice = "add it to drop, mask or hash, or to reviewed if it is meant to be published"

// Kind is what a field seems to hold.
type Kind string

// The kinds.
const (
	Secret   Kind = "a secret"
	Personal Kind = "personal data"
	Email    Kind = "an email address"
	Phone    Kind = "a phone number"
	Name     Kind = "a person's name"
	Address  Kind = "a postal address"
	IP       Kind = "an IP address"
	Card     Kind = "a card or account number"
)

// word matches any of some words, but not as a part of a longer one.
func word(choices string) string { return `(^|[^a-z])(` + choices + `)($|[^a-z])` }

const people = `(user|customer|client|contact|person|people|patient|employee|member|student|guest|passenger|driver|` +
	`recipient|sender|buyer|owner|author|holder|subscriber|profile|billing|shipping)s?`

// byName is in order: the first match decides, so that an "email_address" is not a postal one.
var byName = []struct {
	kind    Kind
	pattern *regexp.Regexp
}{
	{Secret, regexp.MustCompile(`passw|passphrase|secret|credential|(api|private|access).?key|session.?(id|key)|` +
		word(`tokens?|pwd|cvv|cvc|pin|otp|salt|jwt|authorization|cookies?`))},
	{Email, regexp.MustCompile(`e.?mail`)},
	{Phone, regexp.MustCompile(`phone|(mobile|cell).?(number|no$)|` + word(`tel|fax|msisdn`) + `|(^|\.)mobile$`)},
	{IP, regexp.MustCompile(`remote.?addr|forwarded.?for|` + word(`ips?|ipv[46]|ipaddr(ess)?|xff`))},
	{Card, regexp.MustCompile(`credit.?card|cards?.?(number|num)|(account|routing).?number|` + word(`iban`))},
	{
		Personal,
		regexp.MustCompile(
			`passport|birth([^s]|$)|salary|social.?security|(tax|national).?id|licen[cs]e.?number|drivers?.?licen|` +
				word(`ssn|dob`),
		),
	},
	{Address, regexp.MustCompile(`street|post(al)?.?code|zip.?code|house.?number|` + word(`address(es)?|addr|zip`))},
	{Name, regexp.MustCompile(`(first|last|middle|given|family|full|maiden|legal|real|sur|fore).?names?($|[^a-z])|` +
		people + `[._](display.?)?name($|\.)`)},
}

var (
	wordBreak = regexp.MustCompile(`([a-z])([A-Z])`)
	// describesOne matches a field that says something about a sensitive one, or counts a language model's tokens.
	describesOne = regexp.MustCompile(`_(type|template|policy|count|rating|format|status|version)$|` +
		`(max|prompt|completion|input|output|total)_tokens$|page_token$|secret_name$`)
	endsInAPerson = regexp.MustCompile(`(^|[^a-z])` + people + `$`)
)

func snakeCase(text string) string {
	return strings.ToLower(wordBreak.ReplaceAllString(text, "${1}_$2"))
}

// kindByName judges a path by its words, so that it finds the "pin" in "cardPin" and not that in "shipping". A plain
// "name" counts only in a collection of people.
func kindByName(collection, path string) Kind {
	path = snakeCase(path)
	if describesOne.MatchString(path) {
		return ""
	}
	if endsInAPerson.MatchString(snakeCase(collection)) {
		path = "person." + path
	}
	for _, rule := range byName {
		if rule.pattern.MatchString(path) {
			return rule.kind
		}
	}
	return ""
}
