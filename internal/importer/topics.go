package importer

import (
	"regexp"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/wire"
)

// router is a transform that renames the topics which an expression matches in full.
type router struct {
	match       *regexp.Regexp
	replacement string
}

var groupReference = regexp.MustCompile(`\$(\d)`)

func (c *conversion) addRouter(option, expression, replacement string) {
	match, err := regexp.Compile("^(?:" + expression + ")$")
	if err != nil || expression == "" {
		c.refuse(option, "its expression is missing, or is not plain")
		return
	}
	// Go would take the letters after $1 for part of the group's name.
	c.routers = append(c.routers, router{match, groupReference.ReplaceAllString(replacement, "$${$1}")})
}

// nameTopics gives each pattern's collections the topics that the connector and its routers do.
func (c *conversion) nameTopics(patterns []rules.Pattern, topicOf func(event.Namespace) string) {
	// routed also reports whether every router has matched.
	routed := func(ns event.Namespace) (topic string, byAll bool) {
		topic, byAll = topicOf(ns), true
		for _, r := range c.routers {
			byAll = byAll && r.match.MatchString(topic)
			topic = r.match.ReplaceAllString(topic, r.replacement)
		}
		return topic, byAll
	}
	sink := &c.out.Sink.Kafka
	for _, p := range patterns {
		template := c.templateOf(p, routed)
		isDefault := wire.Template(template).Topic(sink.Prefix, example(p, "x")) ==
			wire.DefaultTopic.Topic(sink.Prefix, example(p, "x"))
		if err := wire.Template(template).CheckTopic(); err != nil {
			c.refuse("the topic of "+p.String(), "%v", err)
		} else if !isDefault || sink.Prefix == "" || len(c.routers) > 0 {
			c.out.entry(literally(p.String())).Topic = template
		}
		if !p.Literal() {
			c.note("a collection with a dot or an unusual character in its name gets another topic than before; " +
				"give it a [[collection]] with its topic")
		}
	}
}

// example returns a namespace that a pattern matches.
func example(p rules.Pattern, filling string) event.Namespace {
	return event.Namespace{
		DB:         strings.ReplaceAll(string(p.DB), "*", "d"+filling),
		Collection: strings.ReplaceAll(string(p.Collection), "*", "c"+filling),
	}
}

// templateOf finds what stands for the names in a pattern's topics, by trying names that nothing else can have.
func (c *conversion) templateOf(p rules.Pattern, topicOf func(event.Namespace) (string, bool)) string {
	// A router that does not match a made-up name may still match real ones.
	alike := true
	try := func(filling string) string {
		ns := example(p, filling)
		topic, byAll := topicOf(ns)
		alike = alike && (byAll || p.Literal())
		if !p.Collection.Literal() {
			topic = strings.ReplaceAll(topic, ns.Collection, "{collection}")
		}
		if !p.DB.Literal() {
			topic = strings.ReplaceAll(topic, ns.DB, "{db}")
		}
		return topic
	}
	template := try("qzjqzj")
	if template != try("Q_7-xvk") || !alike {
		c.refuse("the topics of "+p.String(), "the routers do not treat all its names alike; write the names out")
	}
	return template
}
