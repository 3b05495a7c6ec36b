package config

import (
	"reflect"
	"slices"
	"strings"
)

// reloadable is the keys and tables that a running instance takes over, or does not use.
var reloadable = []string{
	"collection", "source.exclude", "source.full_document", "source.full_document_before_change",
	"source.on_history_lost", "source.readers", "snapshot", "pipeline.catch_up_cursors", "log.level",
	"sink", "triggers", "trigger", "realtime",
}

// keepIdentity is keepRunning for the keys from which the sinks' defaults are derived, so it comes before those.
func (c *Config) keepIdentity(running *Config) {
	if c.Name != running.Name {
		c.NeedRestart = append(c.NeedRestart, "name")
		c.Name = running.Name
	}
	embedded := restore(reflect.ValueOf(&c.Embedded).Elem(), reflect.ValueOf(running.Embedded), "embedded.")
	c.NeedRestart = append(c.NeedRestart, embedded...)
}

// keepRunning puts back every value that a running instance cannot change, and
// lists the keys that differed in NeedRestart.
func (c *Config) keepRunning(running *Config) {
	for _, key := range restore(reflect.ValueOf(c).Elem(), reflect.ValueOf(running).Elem(), "") {
		// A credential's file is read again for each connection anyway.
		sameFile := c.Files[key] != "" && c.Files[key] == running.Files[key]
		if !sameFile || strings.HasPrefix(key, "redaction.") {
			c.NeedRestart = append(c.NeedRestart, key)
		}
	}
}

// restore copies what is not reloadable from one table to another, and returns the keys that differed.
func restore(loaded, running reflect.Value, prefix string) (changed []string) {
	for i := range loaded.NumField() {
		name := loaded.Type().Field(i).Tag.Get(keyTag)
		key := prefix + name
		value, old := loaded.Field(i), running.Field(i)
		switch {
		case slices.Contains(reloadable, key) || !value.CanSet():
		case name == "" && prefix == "":
			// Config's own fields that are not keys describe this load.
		case name == "":
			value.Set(old) // it is derived from the keys of its table
		case value.Kind() == reflect.Struct && isTable(value.Type()):
			changed = append(changed, restore(value, old, key+".")...)
		default:
			if !reflect.DeepEqual(value.Interface(), old.Interface()) {
				changed = append(changed, key)
			}
			value.Set(old)
		}
	}
	return changed
}
