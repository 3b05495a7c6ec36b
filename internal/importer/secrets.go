package importer

import (
	"net/url"
	"regexp"
	"strings"
)

// reference matches where Connect puts in a value from one of its providers, as in ${file:/secrets:password}.
var reference = regexp.MustCompile(`\$\{([^{}]*)\}`)

var notInVariable = regexp.MustCompile(`[^A-Z0-9_]`)

// withVariables replaces each reference with a variable that is named after its key.
func (c *conversion) withVariables(value string) string {
	return reference.ReplaceAllStringFunc(value, func(found string) string {
		inner := found[2 : len(found)-1]
		name := inner[strings.LastIndex(inner, ":")+1:]
		if !strings.HasPrefix(inner, "env:") && inner != name {
			name = notInVariable.ReplaceAllString(strings.ToUpper(name), "_")
		}
		if inner == name {
			c.note("set the variable %s", name)
		} else {
			c.note("set the variable %s to what Connect put in for %s", name, found)
		}
		return "${" + name + "}"
	})
}

// secret returns a variable to stand for a password.
func (c *conversion) secret(value, variable, what string) string {
	if reference.FindString(value) == value {
		return c.withVariables(value)
	}
	c.note("set the variable %s to %s", variable, what)
	return "${" + variable + "}"
}

var (
	// uriLogin takes the last @, as people leave one unescaped in a password.
	uriLogin        = regexp.MustCompile(`^([a-z+]+://)((?:\$\{[^{}]*\}|[^:@])*):(.*)@([^@]*)$`)
	secretParameter = regexp.MustCompile(`(?i)([?&](\w*password|authMechanismProperties)=)([^&]*)`)
)

// mongoURI returns a connection string without its secrets. user and password may be empty.
func (c *conversion) mongoURI(option, uri, user, password string, parameters ...string) string {
	if uri == "" {
		c.refuse(option, "is missing")
	}
	uri = secretParameter.ReplaceAllStringFunc(uri, func(found string) string {
		parts := secretParameter.FindStringSubmatch(found)
		return parts[1] + "${MONGODB_" + strings.ToUpper(parts[2]) + "}"
	})
	scheme, rest, _ := strings.Cut(uri, "://")
	if parts := uriLogin.FindStringSubmatch(uri); parts != nil {
		user, password, rest = parts[2], parts[3], parts[4]
	} else if !reference.MatchString(user) {
		user = url.User(user).String()
	}
	if user != "" && rest != "" {
		if password != "" {
			password = ":" + c.secret(password, "MONGODB_PASSWORD", "MongoDB's password, percent-encoded")
		}
		uri = scheme + "://" + c.withVariables(user) + password + "@" + c.withVariables(rest)
	} else {
		uri = c.withVariables(uri)
	}
	for _, parameter := range parameters {
		_, address, _ := strings.Cut(uri, "://")
		switch {
		case strings.Contains(address, "?"):
			uri += "&" + parameter
		case strings.Contains(address, "/"):
			uri += "?" + parameter
		default:
			uri += "/?" + parameter
		}
	}
	return uri
}
