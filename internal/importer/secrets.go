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
		inner, _, _ := strings.Cut(found[2:len(found)-1], ":-") // a default may be the password itself
		name := inner[strings.LastIndex(inner, ":")+1:]
		if inner == name || strings.HasPrefix(inner, "env:") {
			c.note("set the variable %s", name)
			return "${" + name + "}"
		}
		// A short name such as USER would be set already.
		name = "CONNECT_" + notInVariable.ReplaceAllString(strings.ToUpper(name), "_")
		for c.variables[name] != "" && c.variables[name] != inner {
			name += "_OTHER"
		}
		c.variables[name] = inner
		c.note("set the variable %s to what Connect put in for %s", name, inner)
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

var secretParameter = regexp.MustCompile(`(?i)([?&;](\w*password|authMechanismProperties)=)([^&;]*)`)

// mongoURI returns a connection string without its secrets. user and password may be empty.
func (c *conversion) mongoURI(option, uri, user, password string, parameters ...string) string {
	isURI := strings.HasPrefix(uri, "mongodb://") || strings.HasPrefix(uri, "mongodb+srv://")
	if !isURI && (uri == "" || reference.FindString(uri) != uri) {
		c.refuse(option, "want one that starts with mongodb:// or mongodb+srv://, without quotes around it")
		return ""
	}
	parts, ok := c.splitLogin(option, uri)
	if !ok {
		return ""
	}
	address := secretParameter.ReplaceAllStringFunc(parts.address, func(found string) string {
		match := secretParameter.FindStringSubmatch(found)
		return match[1] + "${MONGODB_" + strings.ToUpper(match[2]) + "}"
	})
	if parts.hasPassword {
		user, password = parts.user, parts.password
	} else if !reference.MatchString(user) {
		user = url.User(user).String()
	}
	if user != "" && isURI && address != "" {
		if password != "" {
			password = ":" + c.secret(password, "MONGODB_PASSWORD", "MongoDB's password, percent-encoded")
		}
		uri = parts.scheme + c.withVariables(user) + password + "@" + c.withVariables(address)
	} else {
		uri = parts.scheme + c.withVariables(address)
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
