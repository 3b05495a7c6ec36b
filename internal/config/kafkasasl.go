package config

import (
	"bytes"
	"maps"
	"os"
	"regexp"
	"slices"

	"tailrace/internal/conn"
	kafkaconn "tailrace/internal/conn/kafka"
)

// KafkaSASL is [sink.NAME.sasl].
type KafkaSASL struct {
	Mechanism    string      `toml:"mechanism" oneof:"PLAIN SCRAM-SHA-256 SCRAM-SHA-512 OAUTHBEARER AWS_MSK_IAM"`
	User         string      `toml:"user"`
	Password     conn.Secret `toml:"password"`
	TokenFile    string      `toml:"token_file"`
	TokenURL     string      `toml:"token_url"`
	ClientID     string      `toml:"client_id"`
	ClientSecret conn.Secret `toml:"client_secret"`
	Scopes       []string    `toml:"scopes"`
	Extensions   Properties  `toml:"extensions"`

	// Login is made from the keys above, once, so that all of a process's clients share its tokens.
	Login kafkaconn.SASL
}

// login returns the settings as a connection takes them. files has the file that each secret was read from, by key.
func (s KafkaSASL) login(files map[string]string, section string) kafkaconn.SASL {
	login := kafkaconn.SASL{
		Mechanism:    s.Mechanism,
		User:         s.User,
		Password:     s.Password,
		PasswordFile: files[section+".password"],
		TokenFile:    s.TokenFile,
		Extensions:   s.Extensions,
	}
	if s.Mechanism == kafkaconn.AWSMSKIAM {
		login.AWS = &kafkaconn.AWSCredentials{}
	}
	if s.TokenURL != "" {
		login.Issuer = &kafkaconn.TokenIssuer{
			URL:          s.TokenURL,
			ClientID:     s.ClientID,
			ClientSecret: s.ClientSecret,
			SecretFile:   files[section+".client_secret"],
			Scopes:       s.Scopes,
		}
	}
	return login
}

func (c *checker) checkSASL(s *Sink) {
	sasl, section := s.SASL, s.key("sasl")
	hasUser := sasl.User != "" || sasl.Password != ""
	hasGrant := sasl.TokenURL != "" || sasl.ClientID != "" || sasl.ClientSecret != "" || len(sasl.Scopes) > 0
	hasOAuth := hasGrant || sasl.TokenFile != "" || len(sasl.Extensions) > 0
	switch {
	case c.failed[section+".user"] || c.failed[section+".password"] || c.failed[section+".client_secret"]:
	case sasl.Mechanism == "":
		if hasUser || hasOAuth {
			c.fail(section+".mechanism", "is required, as other keys of [%s] are set", section)
		}
	case sasl.Mechanism == kafkaconn.AWSMSKIAM:
		if hasUser || hasOAuth {
			c.fail(section, "%s takes no other key; the AWS SDK finds the credentials", sasl.Mechanism)
		}
		if s.TLS == (conn.TLS{}) {
			c.fail(s.key("tls.enabled"), "must be true for %s", sasl.Mechanism)
		}
	case sasl.Mechanism == kafkaconn.OAuthBearer:
		if hasUser {
			c.fail(section, "%s takes no user or password", sasl.Mechanism)
		}
		c.checkTokenSource(section, sasl, hasGrant)
		c.checkExtensions(section, sasl.Extensions)
	case sasl.User == "" || sasl.Password == "" || hasOAuth:
		c.fail(section, "%s takes a user and a password, and no other key", sasl.Mechanism)
	}
}

func (c *checker) checkTokenSource(section string, sasl KafkaSASL, hasGrant bool) {
	switch {
	case sasl.TokenFile != "" && hasGrant:
		c.fail(section+".token_file", "cannot be combined with token_url, client_id, client_secret or scopes, "+
			"which are for fetching a token")
	case sasl.TokenFile != "":
		if token, err := os.ReadFile(sasl.TokenFile); err != nil || len(bytes.TrimSpace(token)) == 0 {
			c.fail(section+".token_file", "want a file that can be read, and has a token")
		}
	case !hasGrant:
		c.fail(section, "OAUTHBEARER takes either token_file, or token_url, client_id and client_secret")
	default:
		c.checkGrant(section, sasl)
	}
}

func (c *checker) checkGrant(section string, sasl KafkaSASL) {
	const required = "is required for fetching a token"
	if sasl.TokenURL == "" {
		c.fail(section+".token_url", required)
	} else {
		c.check(section+".token_url", conn.CheckURL(conn.Secret(sasl.TokenURL)))
	}
	if sasl.ClientID == "" {
		c.fail(section+".client_id", required)
	}
	if sasl.ClientSecret == "" {
		c.fail(section+".client_secret", required)
	}
}

// These are from RFC 7628, section 3.1.
var (
	extensionName  = regexp.MustCompile(`^[A-Za-z]+$`)
	extensionValue = regexp.MustCompile(`^[ -~\t\r\n]+$`)
)

func (c *checker) checkExtensions(section string, extensions Properties) {
	for _, name := range slices.Sorted(maps.Keys(extensions)) {
		if name == "auth" || !extensionName.MatchString(name) || !extensionValue.MatchString(extensions[name]) {
			c.fail(section+".extensions", `%q: want a name of letters other than "auth", and a value in ASCII`, name)
		}
	}
}
