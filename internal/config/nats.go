package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"tailrace/internal/conn"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/wire"
	natssink "tailrace/sink/nats"
)

// NATS is the keys that only a NATS sink has.
type NATS struct {
	URL      conn.Secret `toml:"url"`
	Stream   string      `toml:"stream"`
	MaxAge   Duration    `toml:"max_age"`
	MaxBytes Size        `toml:"max_bytes"`

	Domain          string      `toml:"domain"`
	User            string      `toml:"user"`
	Password        conn.Secret `toml:"password"`
	Token           conn.Secret `toml:"token"`
	NKey            conn.Secret `toml:"nkey"`
	CredentialsFile string      `toml:"credentials_file"`
	HandshakeFirst  bool        `toml:"handshake_first"`

	// Embedded says that URL is the embedded broker's, which takes none of the above.
	Embedded bool
	// files has the files that the secrets above were read from.
	files natsconn.Files
	// Explicit says which of the limits are set, and not defaults.
	Explicit natssink.Explicit
}

// Server returns how to connect to a NATS sink.
func (s *Sink) Server() natsconn.Options {
	if s.Embedded {
		return natsconn.Options{URL: s.URL, Section: s.Section()}
	}
	return natsconn.Options{
		URL: s.URL, Domain: s.Domain, TLS: s.TLS, HandshakeFirst: s.HandshakeFirst, Files: s.files,
		User: s.User, Password: s.Password, Token: s.Token, NKey: s.NKey, CredentialsFile: s.CredentialsFile,
		Section: s.Section(),
	}
}

func (c *checker) deriveNATS(s *Sink) {
	stream := c.config.Name
	if !s.isPlain() {
		stream += "_" + s.Name
	}
	s.Stream = cmp.Or(s.Stream, strings.ToUpper(stream))
	byDefault(c, s.key("subject"), &s.Subject, wire.DefaultSubject)
	if s.IsTable() {
		byDefault(c, s.key("subject"), &s.Subject, wire.TableSubject)
	}
	byDefault(c, s.key("replicas"), &s.Replicas, 1)
	byDefault(c, s.key("max_age"), &s.MaxAge, Duration(168*time.Hour))

	files := c.config.Files
	s.files = natsconn.Files{
		URL:      files[s.key("url")],
		Password: files[s.key("password")],
		Token:    files[s.key("token")],
		NKey:     files[s.key("nkey")],
	}
	s.Explicit.Replicas = c.isSet(s.key("replicas"))
	s.Explicit.MaxAge = c.isSet(s.key("max_age")) && !s.IsTable()
	s.Explicit.MaxBytes = c.isSet(s.key("max_bytes"))
}

func (c *checker) checkNATS(s *Sink) {
	if s.URL != "" {
		c.checkNATSURL(s.key("url"), s.URL)
	}
	if c.isSet(s.key("stream")) {
		c.checkName(s.key("stream"), s.Stream)
	}
	if s.Domain != "" {
		c.checkName(s.key("domain"), s.Domain)
	}
	if s.Replicas < 1 || s.Replicas > 5 {
		c.fail(s.key("replicas"), "want 1 to 5, not %d", s.Replicas)
	} else if s.Replicas > 1 && s.Embedded && c.config.Embedded.Enabled {
		c.fail(s.key("replicas"), "the embedded broker is one server, so it can keep only 1")
	}
	if s.MaxAge > 0 && s.MaxAge < Duration(100*time.Millisecond) {
		c.fail(s.key("max_age"), `want 100ms or more, or "0" for no limit`)
	}
	c.checkNATSLogin(s)
}

func (c *checker) checkNATSLogin(s *Sink) {
	logins := []string{s.User, string(s.Token), string(s.NKey), s.CredentialsFile}
	logins = slices.DeleteFunc(logins, func(login string) bool { return login == "" })
	switch {
	case len(logins) > 1:
		c.fail(s.Section(), "set only one of user, token, nkey and credentials_file")
	case s.Password != "" && s.User == "":
		c.fail(s.key("user"), "is required, as there is a password")
	case c.need.uses(s.key("url")):
		c.check(s.Section(), s.Server().Check())
	}
}
