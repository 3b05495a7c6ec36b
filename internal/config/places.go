package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// checkApart refuses two sinks that would write to one place, as far as their addresses show it.
func (c *checker) checkApart(a, b *Sink) {
	var key, place string
	switch {
	case a.Type != b.Type:
	case a.Type == NATSSink && sameAccount(a.Server(), b.Server()):
		key, place = sharedOnNATS(a, b)
	case a.Type == KafkaSink && overlap(a.Brokers, b.Brokers):
		key, place = sharedOnKafka(a, b)
	}
	if key != "" {
		c.fail(b.key(key), "the sinks %s and %s would both use %s; give each its own", a.Name, b.Name, place)
	}
}

func overlap(a, b []string) bool {
	return slices.ContainsFunc(a, func(address string) bool { return slices.Contains(b, address) })
}

// sameAccount goes by the login, as each account of a server has streams and subjects of its own.
func sameAccount(a, b natsconn.Options) bool {
	hostsA, _ := natsconn.Hosts(a.URL) // the URLs have been checked
	hostsB, _ := natsconn.Hosts(b.URL)
	login := func(o natsconn.Options) []string {
		inURL := string(o.URL[:max(0, strings.Index(string(o.URL), "@"))])
		return []string{inURL, o.Domain, o.User, string(o.Token), string(o.NKey), o.CredentialsFile, o.TLS.CertFile}
	}
	return overlap(hostsA, hostsB) && slices.Equal(login(a), login(b))
}

func sharedOnNATS(a, b *Sink) (key, place string) {
	switch {
	case a.Stream == b.Stream:
		return "stream", "the stream " + a.Stream
	case strings.HasPrefix(a.Prefix+".", b.Prefix+".") || strings.HasPrefix(b.Prefix+".", a.Prefix+"."):
		return "prefix", "the subjects under " + max(a.Prefix, b.Prefix)
	}
	return "", ""
}

func sharedOnKafka(a, b *Sink) (key, place string) {
	switch {
	case wire.AsKafkaCompares(a.Prefix) == wire.AsKafkaCompares(b.Prefix):
		return "prefix", "the prefix " + a.Prefix
	case wire.AsKafkaCompares(a.InternalPrefix) == wire.AsKafkaCompares(b.InternalPrefix):
		return "internal_prefix", "the prefix " + a.InternalPrefix + " for Tailrace's own topics"
	case a.TransactionalID == b.TransactionalID:
		return "transactional_id", "the transactional id " + a.TransactionalID
	}
	kinds := slices.Concat(a.View.Kinds(), b.View.Kinds())
	if topic := cmp.Or(topicTakenBy(a, b, kinds), topicTakenBy(b, a, kinds)); topic != "" {
		return "topic", "a topic such as " + topic
	}
	return "", ""
}

// topicTakenBy returns a topic of one sink's that a template of another can give too, or "".
func topicTakenBy(s, other *Sink, kinds []rules.Collection) string {
	var taken []*regexp.Regexp
	for _, kind := range kinds {
		if ns := kind.Namespace; other.View.Selects(ns) {
			taken = append(taken, regexp.MustCompile(other.Routes.Destination.For(ns).RegexpFor(other.Prefix, ns)))
		}
	}
	anyValue := func(wire.Part) wire.Value { return wire.Value{Text: "x"} }
	for _, kind := range kinds {
		ns := kind.Namespace
		topic := wire.TopicOf(s.Routes.Destination.For(ns).Parts(), s.Prefix, ns, anyValue)
		isTaken := slices.ContainsFunc(taken, func(r *regexp.Regexp) bool { return r.MatchString(topic) })
		if isTaken && s.View.Selects(ns) {
			return topic
		}
	}
	return ""
}
