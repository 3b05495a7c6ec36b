package config

import (
	"net"
	"regexp"
	"slices"
	"strconv"
	"time"

	"tailrace/internal/conn"
	mongoconn "tailrace/internal/conn/mongo"
	natsconn "tailrace/internal/conn/nats"
)

var plainName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

func (c *checker) validate() {
	config := c.config
	c.checkName("name", config.Name)
	if config.Pipeline.Buffer < 1<<20 {
		c.fail("pipeline.buffer", "want 1MiB or more")
	}
	if n := config.Source.Readers; n < 1 || n > 16 {
		c.fail("source.readers", "want 1 to 16, not %d", n)
	}
	if n := config.Pipeline.CatchUpCursors; n < 1 || n > 64 {
		c.fail("pipeline.catch_up_cursors", "want 1 to 64, not %d", n)
	}
	if config.Snapshot.Rate < 0 {
		c.fail("snapshot.rate", "want a number of documents a second, or 0 for no limit")
	}
	if config.HTTP.Listen != "" {
		c.checkAddress("http.listen", config.HTTP.Listen)
	}
	const shortestToken = 16
	if c.isSet("http.token") && len(config.HTTP.Token) < shortestToken {
		c.fail("http.token", "want %d characters or more; make one with: openssl rand -hex 16", shortestToken)
	}
	c.checkAddress("embedded.listen", config.Embedded.Listen)
	if config.Embedded.DataDir == "" {
		c.fail("embedded.data_dir", "want a folder")
	}
	c.checkSharedTopics()
	c.checkSinks()
	c.checkCheckpoint()
	c.checkSource()
}

func (c *checker) checkSource() {
	if c.config.Source.StartAfter.Time != 0 && !time.Time(c.config.Source.Start).IsZero() {
		c.fail("source.start_after", "cannot be set beside a time in source.start")
	}
	uri := c.config.Source.URI
	checkpointInSource := c.config.Checkpoint.Store == StoreMongoDB && !c.isSet("checkpoint.uri")
	optional := c.need == NeedRecord && !checkpointInSource
	switch {
	case c.need.consumes() || c.need == NeedHTTP:
	case uri != "":
		c.check("source.uri", mongoconn.CheckURI(uri))
	case !optional:
		c.fail("source.uri", "is required; set it, --mongo-uri or %s", envName("source.uri"))
	}
}

func (c *checker) checkCheckpoint() {
	checkpoint := c.config.Checkpoint
	c.checkName("checkpoint.bucket", checkpoint.Bucket)
	c.checkName("checkpoint.database", checkpoint.Database)
	if slices.Contains([]string{"admin", "config", "local"}, checkpoint.Database) {
		c.fail("checkpoint.database", "%s is MongoDB's own database", checkpoint.Database)
	}
	if checkpoint.Interval < Duration(10*time.Millisecond) {
		c.fail("checkpoint.interval", "want 10ms or more")
	}
	if checkpoint.LeaseTTL < Duration(time.Second) {
		c.fail("checkpoint.lease_ttl", "want 1s or more")
	}
	if c.failed["checkpoint.store"] || c.need.consumes() || c.need == NeedHTTP {
		return
	}
	if checkpoint.Store == StoreFile && checkpoint.Path == "" {
		c.fail("checkpoint.path", `is required when checkpoint.store is "file"`)
	} else if checkpoint.Store != StoreFile && checkpoint.Path != "" {
		c.fail("checkpoint.path", `needs checkpoint.store = "file", not %q`, checkpoint.Store)
	}
	// A pipeline with no sink at all is asked for sink.nats.url, which would serve the store too.
	askedForNATS := c.need == NeedPipeline && c.failed["sink.nats.url"]
	switch {
	case checkpoint.Store == StoreNATS && checkpoint.NATS.URL == "" && !askedForNATS:
		c.fail("checkpoint.uri", `is required when checkpoint.store is "nats" and there is no sink called nats`)
	case checkpoint.HandshakeFirst && (checkpoint.Store != StoreNATS || !c.isSet("checkpoint.uri")):
		c.fail("checkpoint.handshake_first", `has no use unless checkpoint.uri names a server for the "nats" store`)
	case !c.isSet("checkpoint.uri"):
	case checkpoint.Store == StoreFile:
		c.fail("checkpoint.uri", `has no use when checkpoint.store is "file"`)
	case checkpoint.Store == StoreNATS:
		c.checkNATSURL("checkpoint.uri", checkpoint.URI)
	default:
		c.check("checkpoint.uri", mongoconn.CheckURI(checkpoint.URI))
	}
}

func (c *checker) checkName(key, value string) {
	if !plainName.MatchString(value) {
		c.fail(key, "%q: want 1 to 64 letters, digits, - or _", value)
	}
}

func (c *checker) checkNATSURL(key string, url conn.Secret) {
	_, err := natsconn.Hosts(url)
	c.check(key, err)
}

func (c *checker) checkAddress(key, value string) {
	_, port, err := net.SplitHostPort(value)
	number, errPort := strconv.ParseUint(port, 10, 16)
	if err != nil || errPort != nil || number == 0 {
		c.fail(key, `%q: want a host and port, such as "127.0.0.1:8080" or ":8080"`, value)
	}
}

// checkPositive refuses zero and less for a key that is set.
func (c *checker) checkPositive(key string, value int64) {
	if c.isSet(key) && value <= 0 {
		c.fail(key, "want more than 0")
	}
}
