package kafka

import (
	"iter"
	"regexp"
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// names gives each namespace its topic, and keeps two from sharing one by accident.
type names struct {
	// owners is keyed by the topic with _ for each dot, as Kafka compares them.
	owners map[string]owner

	opts Options
	// fromDocuments has the topics whose names have come from documents, and expressions the templates' regular ones.
	fromDocuments map[string]bool
	expressions   map[string]*regexp.Regexp
}

// owner is who has a topic. Namespaces may share one only through one template
// that leaves out the names in which they differ.
type owner struct {
	topic    string
	template wire.Template
	// named has the parts of the namespace that the template puts into the topic's name.
	named event.Namespace
	// first is the namespace that claimed the topic.
	first event.Namespace
}

func newNames(opts Options) *names {
	return &names{
		owners:        map[string]owner{},
		opts:          opts,
		fromDocuments: map[string]bool{},
		expressions:   map[string]*regexp.Regexp{},
	}
}

// claim returns a target's topic, and whether other namespaces may share it. If a document has named a topic that
// cannot be had, the error is a sink.Refusal.
func (n *names) claim(to sink.Target) (topic string, shared bool, err error) {
	if to.Topic == "" {
		return n.claimTopic(to.Namespace, n.opts.Topics.For(to.Namespace).Topic(n.opts.Prefix, to.Namespace))
	}
	if !n.fromDocuments[to.Topic] && len(n.fromDocuments) >= n.opts.MaxTopics {
		err = fault.Fatalf("its topic would be one more than the %d that documents may name", n.opts.MaxTopics).
			Fixf("raise %s", n.opts.key("max_topics"))
	} else {
		topic, shared, err = n.claimTopic(to.Namespace, to.Topic)
	}
	if err != nil {
		return "", false, sink.Refusal{Err: err}
	}
	n.fromDocuments[topic] = true
	return topic, shared, nil
}

// countFromDocuments takes the topics that earlier writers have filled.
func (n *names) countFromDocuments(tenants iter.Seq[tenant]) {
	clear(n.fromDocuments)
	for t := range tenants {
		if n.opts.Topics.For(t.namespace).VariesByMessage() && !n.opts.isOwn(t.topic) {
			n.fromDocuments[t.topic] = true
		}
	}
}

// mayGoTo reports whether a topic can get messages of a collection.
func (n *names) mayGoTo(ns event.Namespace, topic string) bool {
	template := n.opts.Topics.For(ns)
	switch {
	case n.opts.isOwn(topic):
		return true
	case !template.VariesByMessage():
		return template.Topic(n.opts.Prefix, ns) == topic
	}
	expression := template.RegexpFor(n.opts.Prefix, ns)
	if n.expressions[expression] == nil {
		n.expressions[expression] = regexp.MustCompile(expression)
	}
	return n.expressions[expression].MatchString(topic)
}

func (n *names) claimTopic(ns event.Namespace, topic string) (_ string, shared bool, err error) {
	template := n.opts.Topics.For(ns)
	reserved := n.opts.isOwn(topic) || strings.HasPrefix(topic, n.opts.metaTopic()+".")
	if len(topic) > wire.MaxTopic || reserved {
		return "", false, fault.Fatalf("the topic of %s would be %s, which is too long or is one of Tailrace's own",
			ns, topic).
			Fixf(overrideFix, ns)
	}
	claimant := owner{topic: topic, template: template, first: ns}
	if template.Has(wire.DB) {
		claimant.named.DB = ns.DB
	}
	if template.Has(wire.Collection) {
		claimant.named.Collection = ns.Collection
	}
	holder, taken := n.owners[wire.AsKafkaCompares(topic)]
	if !taken {
		n.owners[wire.AsKafkaCompares(topic)] = claimant
	} else if holder.template != template || holder.named != claimant.named || holder.topic != topic {
		return "", false, fault.Fatalf("%s and %s would both go to the topic %s, "+
			"or to one that Kafka cannot tell from it", holder.first, ns, topic).
			Fixf(overrideFix, ns)
	}
	return topic, n.shared(template), nil
}

// topics returns those that have been claimed.
func (n *names) topics() []string {
	all := make([]string, 0, len(n.owners))
	for _, o := range n.owners {
		all = append(all, o.topic)
	}
	return all
}

const overrideFix = `give %s another topic, with topic = "…" in a [[collection]] of that name`

// shared reports whether a template can give two namespaces one topic. That depends on the configuration alone, so
// that a key's form never changes when a collection appears.
func (n *names) shared(template wire.Template) bool {
	var users []rules.Pattern
	if n.opts.Topics.Default == template {
		users = append(users, rules.Pattern{DB: "*", Collection: "*"})
	}
	for _, choice := range n.opts.Topics.Choices {
		if choice.Value == template {
			users = append(users, choice.Pattern)
		}
	}
	manyDBs := slices.ContainsFunc(users, func(p rules.Pattern) bool {
		return !p.DB.Literal() || p.DB != users[0].DB
	})
	manyCollections := slices.ContainsFunc(users, func(p rules.Pattern) bool {
		return !p.Collection.Literal() || p.Collection != users[0].Collection
	})
	mergesDBs := manyDBs && !template.Has(wire.DB)
	mergesCollections := manyCollections && !template.Has(wire.Collection)
	return mergesDBs || mergesCollections
}
