package config

import (
	"net"
	"regexp"
	"slices"
	"strings"

	kafkaconn "tailrace/internal/conn/kafka"
	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/sink/kafka"
)

// Kafka is the keys that only a Kafka sink has.
type Kafka struct {
	Brokers        []string          `toml:"brokers"`
	InternalPrefix string            `toml:"internal_prefix"`
	MaxTopics      int               `toml:"max_topics"`
	Tombstones     bool              `toml:"tombstones"`
	Compression    kafka.Compression `toml:"compression" oneof:"none snappy lz4 zstd gzip"`

	ClientID        string    `toml:"client_id"`
	TransactionalID string    `toml:"transactional_id"`
	MaxRequestBytes Size      `toml:"max_request_bytes"`
	SASL            KafkaSASL `toml:"sasl"`
}

// Cluster returns how to connect to a Kafka sink.
func (s *Sink) Cluster() kafkaconn.Options {
	return kafkaconn.Options{
		Brokers: s.Brokers, ClientID: s.ClientID, TLS: s.TLS, SASL: s.SASL.Login, Section: s.Section(),
	}
}

const cleanupPolicy = "cleanup.policy"

// TopicSpec returns how to create a collection's topic.
func (s *Sink) TopicSpec(ns event.Namespace) kafkaconn.TopicSpec {
	spec := kafkaconn.TopicSpec{Partitions: s.Routes.Partitions.For(ns), Config: map[string]string{}}
	for name, setting := range s.TopicConfigs {
		_, ofSink := s.TopicConfig[name]
		if value := setting.For(ns); value != "" || ofSink {
			spec.Config[name] = value
		}
	}
	if s.IsTable() {
		spec.Config[cleanupPolicy] = "compact"
	}
	return spec
}

func (c *checker) deriveKafka(s *Sink) {
	s.SASL.Login = s.SASL.login(c.config.Files, s.key("sasl"))
	id := c.config.Name
	if !s.isPlain() {
		id += "." + s.Name
	}
	byDefault(c, s.key("transactional_id"), &s.TransactionalID, id)
	byDefault(c, s.key("topic"), &s.Topic, wire.DefaultTopic)
	byDefault(c, s.key("internal_prefix"), &s.InternalPrefix, s.Prefix)
	byDefault(c, s.key("max_topics"), &s.MaxTopics, 1000)
	byDefault(c, s.key("client_id"), &s.ClientID, kafkaconn.DefaultClientID)
	byDefault(c, s.key("compression"), &s.Compression, "snappy")
	if slices.ContainsFunc(s.Brokers, isEventHubs) {
		byDefault(c, s.key("compression"), &s.Compression, "none")
		byDefault(c, s.key("max_request_bytes"), &s.MaxRequestBytes, 1_000_000)
	}
}

// isEventHubs goes by the address, as that service does not report that it has no snappy, or its limit on a request.
func isEventHubs(broker string) bool {
	host, _, _ := net.SplitHostPort(broker)
	return strings.HasSuffix(strings.ToLower(host), ".servicebus.windows.net")
}

func (c *checker) checkKafka(s *Sink) {
	for _, broker := range s.Brokers {
		if _, _, err := net.SplitHostPort(broker); err != nil || strings.ContainsAny(broker, "/@, ") {
			c.fail(s.key("brokers"), `want a list of host:port, such as ["localhost:9092"]`)
		}
	}
	if s.Replicas < 0 || s.Replicas > 100 {
		c.fail(s.key("replicas"), "want 1 to 100, or 0 for the broker's default")
	}
	if c.isSet(s.key("internal_prefix")) {
		c.checkPrefix(s.key("internal_prefix"), s.InternalPrefix)
	}
	c.checkPositive(s.key("max_topics"), int64(s.MaxTopics))
	c.checkKafkaID(s.key("client_id"), s.ClientID)
	c.checkKafkaID(s.key("transactional_id"), s.TransactionalID)
	if size := s.MaxRequestBytes; size != 0 && (size < 16<<10 || size > 1<<30) {
		c.fail(s.key("max_request_bytes"), `want "16KiB" to "1GiB", or 0 for the broker's own limit`)
	}
	if slices.ContainsFunc(s.Brokers, isEventHubs) && s.Compression != "none" && s.Compression != "gzip" {
		c.fail(s.key("compression"), `Event Hubs takes only "none", or on some tiers "gzip"`)
	}
	if c.need.uses("sink") {
		_, err := s.TLS.Config()
		c.check(s.key("tls"), err)
		c.checkSASL(s)
	}
}

var validKafkaID = regexp.MustCompile(`^[ -~]{1,249}$`)

func (c *checker) checkKafkaID(key, id string) {
	if c.isSet(key) && !validKafkaID.MatchString(id) {
		c.fail(key, "want 1 to 249 printable ASCII characters")
	}
}
