// Package importer turns the configuration of Debezium's MongoDB connector, or of MongoDB's own source connector, into
// one for Tailrace.
//
// Every option is either carried over, known to have no effect on the messages, or refused. One that nobody has thought
// of is thus refused too.
package importer

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Result is a configuration, with what a person should know of it.
type Result struct {
	TOML  string
	Notes []string
}

// conversion is one import under way.
type conversion struct {
	// options has those of the connector that nothing has dealt with yet.
	options Options
	worker  Options
	out     file
	// routers rename topics, in order.
	routers         []router
	notes, refusals []string
	// variables has the reference that each stands for.
	variables map[string]string
}

// Import takes a connector's options, and those of its worker, which may be nil.
func Import(connector, worker Options) (Result, error) {
	c := &conversion{options: maps.Clone(connector), worker: worker, variables: map[string]string{}}
	c.out.Name = pipelineName(c.takeWithReferences("name"))
	switch class := c.take("connector.class"); class[strings.LastIndex(class, ".")+1:] {
	case "MongoDbConnector", "MongoDb":
		c.debezium()
	case "MongoSourceConnector", "MongoSource", "MongoDbAtlasSource":
		c.mongoDB()
	case "":
		return Result{}, errors.New("it has no connector.class; want a connector's configuration " +
			"in Connect's JSON or in properties, and not in YAML")
	default:
		return Result{}, fmt.Errorf("the connector.class %q is neither Debezium's for MongoDB "+
			"nor MongoDB's source connector", class)
	}
	c.kafka()
	c.sortOutTheRest()
	if c.refusals != nil {
		return Result{Notes: c.notes}, fmt.Errorf("these cannot be carried over, and without them the messages would "+
			"differ; remove any that you can do without, and import again:\n  %s", strings.Join(c.refusals, "\n  "))
	}
	text, err := c.out.text()
	return Result{TOML: text, Notes: c.notes}, err
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]`)

func pipelineName(connector string) string {
	const longest = 64
	name := notInName.ReplaceAllString(connector, "-")
	return name[:min(len(name), longest)]
}

// take returns the first of some names for one option that has a value, and counts all as dealt with.
func (c *conversion) take(names ...string) string {
	value := c.takeWithReferences(names...)
	if reference.MatchString(value) {
		c.refuse(names[0], "its value is filled in from elsewhere; write it out")
		return ""
	}
	return value
}

// takeWithReferences is take for a value whose references can become variables.
func (c *conversion) takeWithReferences(names ...string) (value string) {
	for _, name := range slices.Backward(names) {
		if c.options[name] != "" {
			value = c.options[name]
		}
		delete(c.options, name)
	}
	return value
}

// takeAll takes the options under a prefix, and returns them without it.
func (c *conversion) takeAll(prefix string) Options {
	taken := Options{}
	for name, value := range c.options {
		if rest, found := strings.CutPrefix(name, prefix); found {
			taken[rest] = value
			delete(c.options, name)
		}
	}
	return taken
}

// choose takes an option that has one of some values, of which the first is the default. It refuses any other.
func (c *conversion) choose(name string, values ...string) string {
	value := c.take(name)
	if at := slices.IndexFunc(values, func(v string) bool { return strings.EqualFold(v, value) }); at >= 0 {
		return values[at]
	}
	if value != "" {
		c.refuse(name, "Tailrace has nothing for %q, only for %s", value, strings.Join(values, ", "))
	}
	return values[0]
}

func (c *conversion) isTrue(name string) bool { return c.choose(name, "false", "true") == "true" }

func (c *conversion) isFalse(name string) bool { return c.choose(name, "true", "false") == "false" }

func (c *conversion) refuse(name, format string, args ...any) {
	c.refusals = append(c.refusals, name+": "+fmt.Sprintf(format, args...))
}

func (c *conversion) note(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(c.notes, text) {
		c.notes = append(c.notes, text)
	}
}

// harmless matches the options that tune a connector, and have no effect on its collections' messages.
var harmless = regexp.MustCompile(`^(tasks\.max|errors\.|heartbeat\.|topic\.heartbeat\.|signal\.|notification\.|` +
	`(producer|consumer|admin)\.|(max|poll)\.|batch\.size|retriable\.|connect\.|custom\.metric\.|offsets?\.|` +
	`exactly\.once\.|transaction\.boundary|config\.action\.|header\.converter|topic\.creation\.|topic\.cache\.|` +
	`mongodb\.(.*\.ms|members\.auto\.discover|connection\.mode)$|cursor\.(max\.await|oversize)\.|server\.api\.|` +
	`(incremental\.)?snapshot\.(fetch\.size|max\.threads|delay\.ms|chunk\.size)|streaming\.delay\.ms|mongo\.errors\.|` +
	`(startup\.mode\.)?copy\.existing\.(max\.threads|queue\.size|allow\.disk\.use)|(database|schema)\.history\.|` +
	`include\.schema\.changes|extended\.headers\.|openlineage\.|.*\.auto\.register\.schemas$)`)

var altersRecords = regexp.MustCompile(`^producer\..*(partitioner|interceptor|serializer)`)

// sortOutTheRest refuses each option that nothing has taken, unless it is harmless. It never shows a value, as an
// unknown option may be a password.
func (c *conversion) sortOutTheRest() {
	var unneeded []string
	for _, name := range slices.Sorted(maps.Keys(c.options)) {
		switch {
		case c.options[name] == "":
		case strings.HasPrefix(name, "column."):
			c.refuse(name, "it is for Debezium's other connectors; to hide fields, set drop or mask afterwards")
		case harmless.MatchString(name) && !altersRecords.MatchString(name):
			unneeded = append(unneeded, name)
		default:
			c.refuse(name, "Tailrace has nothing for it")
		}
	}
	if unneeded != nil {
		c.note("left out, as they change no collection's messages: %s", strings.Join(unneeded, ", "))
	}
}

// list splits an option at its commas, but not at those within a regular expression's brackets or after a backslash.
func list(value string) (items []string) {
	start, depth := 0, 0
	for i := 0; i <= len(value); i++ {
		switch {
		case i == len(value) || value[i] == ',' && depth == 0:
			if item := strings.TrimSpace(value[start:i]); item != "" {
				items = append(items, item)
			}
			start = i + 1
		case value[i] == '\\' && i+1 < len(value):
			i++
		case strings.IndexByte("([{", value[i]) >= 0:
			depth++
		case strings.IndexByte(")]}", value[i]) >= 0:
			depth--
		}
	}
	return items
}
