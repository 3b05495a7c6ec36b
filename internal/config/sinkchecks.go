package config

import (
	"cmp"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
)

var sinkName = regexp.MustCompile(`^[a-z0-9_]{1,64}$`)

func (c *checker) checkSinks() {
	if c.need == NeedPipeline || c.need == NeedSource {
		c.requireBrokers()
	}
	for _, s := range c.config.allSinks() {
		switch {
		case !sinkName.MatchString(s.Name):
			c.fail(s.Section(), "want a name of 1 to 64 lower-case letters, digits or _")
		case s.Type == "":
			c.fail(s.key("type"), `is required: "nats" or "kafka"; only the sinks of those two names need none`)
		case s.isPlain() && s.Type != s.Name:
			c.fail(s.key("type"), "the sink called %s is of that type; give this one another name", s.Name)
		default:
			c.checkSink(s)
		}
	}
}

func (c *checker) checkSink(s *Sink) {
	c.refuseOtherType(s)
	c.checkPrefix(s.key("prefix"), s.Prefix)
	if s.Type == NATSSink {
		c.checkNATS(s)
	} else {
		c.checkKafka(s)
	}
	c.buildShapes(s)
}

// typeOfKey returns the type of sink that alone has a key, or "" if both have it.
func typeOfKey(key string) string {
	name, _, _ := strings.Cut(key, ".")
	_, ofNATS := fieldOf(reflect.TypeFor[NATS](), name)
	_, ofKafka := fieldOf(reflect.TypeFor[Kafka](), name)
	switch {
	case ofNATS || name == "subject":
		return NATSSink
	case ofKafka || name == "topic" || name == "topic_config":
		return KafkaSink
	}
	return ""
}

// withSinkName turns a key of any sink into one of a sink that can have it.
func withSinkName(key string) string {
	if rest, ofSink := strings.CutPrefix(key, "sink."+anyName+"."); ofSink {
		return "sink." + cmp.Or(typeOfKey(rest), NATSSink) + "." + rest
	}
	return key
}

var entryPrefix = regexp.MustCompile(`^collection\[\d+\]\.`)

func (c *checker) refuseOtherType(s *Sink) {
	for _, key := range slices.Sorted(maps.Keys(c.origins)) {
		rest, ofSink := strings.CutPrefix(key, s.key(""))
		wanted := typeOfKey(entryPrefix.ReplaceAllString(rest, ""))
		switch {
		case !ofSink || wanted == "" || wanted == s.Type:
		case c.origins[key] == envName(key):
			c.warn("ignoring the variable %s, which is for a sink of the type %s", envName(key), wanted)
			delete(c.origins, key)
		default:
			c.fail(key, "is for a sink of the type %s, and this one is of the type %s", wanted, s.Type)
		}
	}
}

// requireBrokers asks for the address of each sink that has other keys, and for at least one sink. Under NeedSource it
// asks only for those of the named sinks, which would otherwise be passed over in silence.
func (c *checker) requireBrokers() {
	var mentioned, emptied []*Sink
	for _, s := range c.config.allSinks() {
		if c.mentions(s.Section()) || !s.isPlain() {
			mentioned = append(mentioned, s)
		}
	}
	if mentioned == nil {
		mentioned = []*Sink{c.config.Sink[NATSSink]}
	}
	for _, s := range mentioned {
		switch {
		case s.inUse(), c.need == NeedSource && s.isPlain():
		case s.Name == NATSSink:
			c.fail("sink.nats.url",
				"is required; set it, --nats-url or %s, or run with --embedded or sink.kafka.brokers",
				envName("sink.nats.url"))
		case s.Type == NATSSink:
			c.fail(s.key("url"), "is required; set it or %s, or run with --embedded", envName(s.key("url")))
		case s.Type == KafkaSink && c.isSet(s.key("brokers")):
			emptied = append(emptied, s)
		case s.Type == KafkaSink:
			c.fail(s.key("brokers"), "is required, as other keys of [%s] are set", s.Section())
		}
	}
	if emptied != nil && len(c.config.Sinks()) == 0 {
		c.fail(emptied[0].key("brokers"), "is empty, and there is no other sink")
	}
}

var validPrefix = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

func (c *checker) checkPrefix(key, value string) {
	if !validPrefix.MatchString(value) || len(value) > 128 {
		c.fail(key, "%q: want words of letters, digits, - and _ with dots between them, 128 bytes at most", value)
	}
}
