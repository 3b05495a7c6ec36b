package importer

import (
	"regexp"
	"strings"
)

// uriParts is a URI taken apart at its login. If it has no password, all that follows the scheme is in address.
type uriParts struct {
	// scheme ends in ://, or is empty.
	scheme, user, password, address string
	hasPassword                     bool
}

const hostAndPort = `(\[[^\]@]*\]|[^:@/?,]+)(:\d+)?`

var (
	uriScheme = regexp.MustCompile(`^[A-Za-z+]+://`)
	// mayBeHosts is lenient, so that a mistyped host is still found.
	mayBeHosts = regexp.MustCompile(`^[^@/?&=]+([/?]|$)`)
	// validHosts tells host:port from user:password.
	validHosts = regexp.MustCompile(`^` + hostAndPort + `(,` + hostAndPort + `)*([/?]|$)`)
	// atInOption matches an address whose first @ is in its options, after a name.
	atInOption = regexp.MustCompile(`^[^@?]*\?[^@=]+=[^@]*@`)
)

// splitLogin takes a URI apart, or refuses the option without showing any of its value.
//
// People leave @, / and ? unescaped in passwords, and an option may hold an @ too, as Cosmos DB's appName=@account@
// does. So neither the first @ nor the last is sure to end the login, and a wrong guess prints some of the password. A
// URI is therefore accepted only if there is just one place where its hosts can begin.
func (c *conversion) splitLogin(option, uri string) (uriParts, bool) {
	scheme := uriScheme.FindString(uri)
	rest := uri[len(scheme):]
	// What is in a reference separates nothing. Digits pass for a name and for a port.
	masked := reference.ReplaceAllStringFunc(rest, func(found string) string { return strings.Repeat("0", len(found)) })
	colon := strings.Index(masked, ":")
	if colon < 0 || colon > strings.LastIndex(masked, "@") {
		return uriParts{scheme: scheme, address: rest}, true
	}
	start, found := startOfHosts(masked)
	// If what precedes the hosts has an option such as proxyPassword, they may be the end of that option's value.
	if !found || secretParameter.MatchString(masked[:start]) {
		c.refuse(option, "cannot tell where its password ends and its host begins; percent-encode the password, "+
			"and write each @ after the host as %%40")
		return uriParts{}, false
	}
	if start <= colon {
		return uriParts{scheme: scheme, address: rest}, true
	}
	return uriParts{
		scheme:      scheme,
		user:        rest[:colon],
		password:    rest[colon+1 : start-1],
		address:     rest[start:],
		hasPassword: true,
	}, true
}

// startOfHosts returns where the hosts begin in what follows a scheme, if only one place is possible.
func startOfHosts(text string) (start int, found bool) {
	var starts []int
	if validHosts.MatchString(text) {
		starts = append(starts, 0)
	}
	for i, char := range text {
		if char == '@' && mayBeHosts.MatchString(text[i+1:]) {
			starts = append(starts, i+1)
		}
	}
	if len(starts) != 1 {
		return 0, false
	}
	address := text[starts[0]:]
	return starts[0], !strings.Contains(address, "@") || atInOption.MatchString(address)
}
