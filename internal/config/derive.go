package config

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"strings"

	"tailrace/internal/conn"
	natsconn "tailrace/internal/conn/nats"
)

// derive fills in the defaults that depend on other keys, or on the command.
func (c *checker) derive() {
	c.deriveSinks()
	c.deriveHTTP()
	c.deriveEmbedded()
	c.deriveCheckpoint()
}

// deriveHTTP gives each service a port of its own, so that all three can run on one host with one file.
func (c *checker) deriveHTTP() {
	switch {
	case c.isSet("http.listen"):
	case c.need == NeedTriggers:
		c.config.HTTP.Listen = "127.0.0.1:9382"
	case c.need == NeedRealtime:
		c.config.HTTP.Listen = "127.0.0.1:9383"
	}
}

// deriveEmbedded decides which NATS sinks go to the embedded broker.
func (c *checker) deriveEmbedded() {
	config := c.config
	nats := config.Sink[NATSSink]
	noBroker := len(config.Sinks()) == 0
	noStore := config.Checkpoint.Store == "" && config.Checkpoint.URI == ""

	// A command that is told of no store looks for an embedded instance's file.
	if c.need == NeedRecord && noStore && noBroker {
		_, err := os.Stat(config.embeddedCheckpoint())
		if err == nil || config.Source.URI == "" {
			config.Embedded.Enabled = true
		}
	}

	// A consumer that is told nothing looks for the embedded broker, and one
	// that is given a URL on its command line goes there.
	sentElsewhere := c.need != NeedPipeline && strings.HasPrefix(c.origins["sink.nats.url"], "--")
	toldNothing := c.need.consumes() && noBroker
	if !toldNothing && !config.Embedded.Enabled {
		return
	}
	if c.need == NeedPipeline && nats.URL != "" {
		c.warn("sink.nats.url is not used, because the broker is embedded; embedded.listen sets its address")
	}
	for _, s := range config.Sink {
		if s == nats && !sentElsewhere || s.Type == NATSSink && s.URL == "" && !c.isSet(s.key("url")) {
			s.URL = conn.Secret("nats://" + Reachable(config.Embedded.Listen))
			s.Embedded = true
			c.failed[s.key("url")] = true // any mistake is one in embedded.listen
		}
	}
}

func (c *checker) deriveCheckpoint() {
	config := c.config
	checkpoint := &config.Checkpoint
	if config.Embedded.Enabled {
		checkpoint.Store = cmp.Or(checkpoint.Store, StoreFile)
	}
	checkpoint.Store = cmp.Or(checkpoint.Store, StoreMongoDB)

	switch checkpoint.Store {
	case StoreMongoDB:
		checkpoint.URI = cmp.Or(checkpoint.URI, config.Source.URI)
	case StoreNATS:
		checkpoint.NATS = config.Sink[NATSSink].Server()
		if checkpoint.URI != "" {
			// The sink's credentials are not for another server.
			files := natsconn.Files{URL: config.Files["checkpoint.uri"]}
			checkpoint.NATS = natsconn.Options{
				URL: checkpoint.URI, HandshakeFirst: checkpoint.HandshakeFirst, Files: files, Section: "checkpoint",
			}
		}
	case StoreFile:
		if config.Embedded.Enabled {
			checkpoint.Path = cmp.Or(checkpoint.Path, config.embeddedCheckpoint())
		}
	}
}

func (c *Config) embeddedCheckpoint() string {
	return filepath.Join(c.Embedded.DataDir, c.Name+".json")
}

// Reachable turns an address to listen on into one to connect to.
func Reachable(listen string) string {
	host, port, _ := net.SplitHostPort(listen)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}
