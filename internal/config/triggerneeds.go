package config

import (
	"slices"
	"strings"

	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/trigger"
)

func (c *checker) checkTriggersCanWork() {
	s := c.config.TriggerSink()
	for _, t := range c.config.Webhooks() {
		if !t.Enabled || t.Collection == (rules.Pattern{}) {
			continue
		}
		part := "the trigger " + t.Name
		needs := t.When.Needs()
		c.checkWording(part, needs)
		for _, kind := range published(s, t.Collection, c.unworkableFor(part)) {
			check := triggerCheck{checker: c, part: part, trigger: t, needs: needs, sink: s, kind: kind}
			check.operations()
			check.fields()
			check.loopField()
			check.before()
			check.after()
		}
	}
}

// checkWording finds what compiles, and can never be what was meant.
func (c *checker) checkWording(part string, needs trigger.Needs) {
	for _, name := range needs.Unquoted {
		c.unworkable(part, "its condition has changed(%s); write changed(%[1]q)", name)
	}
	for _, op := range needs.Ops {
		if !slices.Contains(event.Ops(), event.Op(op)) {
			c.unworkable(part, "its condition compares op with %q, which is no operation; want one such as %q",
				op, event.DocumentOps())
		}
	}
}

// triggerCheck compares one trigger with one kind of its collections.
type triggerCheck struct {
	*checker
	part    string
	trigger trigger.Trigger
	needs   trigger.Needs
	sink    *Sink
	kind    rules.Collection
}

// gets returns those of some operations that fire the trigger, and are published.
func (c triggerCheck) gets(ops ...event.Op) []event.Op {
	return slices.DeleteFunc(ops, func(op event.Op) bool {
		return !slices.Contains(c.trigger.On, op) || !c.kind.Operations.Has(op)
	})
}

func (c triggerCheck) operations() {
	ofNoDocument := func(op event.Op) bool { return !slices.Contains(event.DocumentOps(), op) }
	if len(c.gets(event.DocumentOps()...)) == 0 && !slices.ContainsFunc(c.trigger.On, ofNoDocument) {
		c.unworkable(c.part, "%q publishes none of %q; add them to its operations", c.kind.Namespace, c.trigger.On)
	}
}

func (c triggerCheck) fields() {
	redaction := c.kind.Redaction
	for _, path := range slices.Concat(c.needs.After, c.needs.Before) {
		why, action := redaction.Hides(rules.Path(path))
		if path != "" && action == rules.Hash {
			c.warn(
				"%s: its condition reads %q, which is hashed in %q, and so equals no plain value",
				c.part,
				path,
				c.kind.Namespace,
			)
		} else if path != "" && action != rules.Pass {
			c.unworkable(c.part, "its condition reads %q, which it does not get from %q, because %s",
				path, c.kind.Namespace, why)
		}
	}
	redaction.KeysOnly = false // under which an update still names its fields
	for _, path := range c.needs.Changed {
		if why, action := redaction.Hides(rules.Path(path)); path != "" && action == rules.Drop {
			c.unworkable(c.part, "changed(%q) cannot be seen in %q, because %s", path, c.kind.Namespace, why)
		} else if c.kind.Ignored.Meets(rules.Path(path)) {
			c.warn("%s: %q ignores updates to %q, so the trigger can miss them", c.part, c.kind.Namespace, path)
		}
	}
}

func (c triggerCheck) loopField() {
	field := c.trigger.Chains.Field
	if field == "" || len(c.gets(event.Insert, event.Update, event.Replace)) == 0 {
		return
	}
	why, action := c.kind.Redaction.Hides(rules.Path(field))
	if action == rules.Pass && c.sink.isDocumentAlone(c.kind) && len(c.gets(event.Update)) > 0 {
		why = "the format document does not show what an update wrote"
	}
	if why != "" {
		c.unworkable(
			c.part,
			"nothing would stop a handler's loop, as the trigger does not get %q from %q, because %s; "+
				`let that field through, or if no handler writes there, set triggers.depth_field = ""`,
			field,
			c.kind.Namespace,
			why,
		)
	}
}

func (c triggerCheck) before() {
	var ops []event.Op
	switch {
	case slices.ContainsFunc(c.needs.Before, func(path string) bool { return !rules.IsInID(path) }),
		c.needs.Changed != nil && c.sink.isDocumentAlone(c.kind):
		ops = c.gets(event.Update, event.Replace, event.Delete)
	case c.needs.Changed != nil:
		ops = c.gets(event.Replace, event.Delete)
	}
	nested := slices.IndexFunc(c.needs.Changed, func(path string) bool { return strings.Contains(path, ".") })
	switch has := c.sink.hasBefore(c.kind); {
	case len(ops) > 0 && has:
		c.dependsOnImages(c.part, c.kind)
	case len(ops) > 0:
		c.unworkable(c.part, "on %q its condition needs the document before the change, so those become dead letters; "+
			"%s; or leave them out of on", ops, c.sink.fixForBefore(c.kind))
	case nested >= 0 && !has && len(c.gets(event.Update)) > 0:
		c.warn("%s: an update that sets all that is around %q becomes a dead letter; %s",
			c.part, c.needs.Changed[nested], c.sink.fixForBefore(c.kind))
	}
}

func (c triggerCheck) after() {
	unguarded := c.needs.Unguarded()
	if len(unguarded) == 0 || len(c.gets(event.Update)) == 0 {
		return
	}
	const fix = `give %q full_document = "whenAvailable", and run tailrace provision`
	read := strings.TrimSuffix("after."+unguarded[0], ".")
	switch {
	case c.kind.After == event.ImageLookup:
		c.warn(
			"%s: where an update has not written %s, its condition reads that from a later version of the document; "+
				"unless the field never changes, "+fix,
			c.part,
			read,
			c.kind.Namespace,
		)
	case c.kind.After != event.ImageOff || c.sink.hasBefore(c.kind):
		c.dependsOnImages(c.part, c.kind)
	default:
		c.unworkable(
			c.part,
			"its condition reads %s, which an update has only if it wrote that; "+fix,
			read,
			c.kind.Namespace,
		)
	}
}
