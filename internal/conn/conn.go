// Package conn connects to MongoDB, NATS and Kafka, and turns their errors into ones
// that are safe to log and say whether a person is needed.
package conn

import (
	"errors"
	"net/url"
	"regexp"
)

// Secret is a string that holds a credential. It prints as stars, so only an
// explicit conversion reveals it.
type Secret string

const hidden = "***"

func (Secret) String() string { return hidden }

// GoString implements fmt.GoStringer.
func (Secret) GoString() string { return hidden }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

var userinfo = regexp.MustCompile(`://\S*@`)

// Scrub hides the credentials of every URL in text. It is for text that may
// repeat what a user typed in the wrong place.
func Scrub(text string) string { return userinfo.ReplaceAllString(text, "://"+hidden+"@") }

// CheckURL says what is wrong with an HTTP address, without quoting it.
func CheckURL(address Secret) error {
	if u, err := url.Parse(string(address)); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return errors.New("want an address that starts with http:// or https://")
	}
	return nil
}
