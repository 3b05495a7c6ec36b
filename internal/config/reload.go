package config

import (
	"reflect"
	"slices"
	"strings"
)

// reloadable is the keys and tables that a running instance takes over, or does not use.
var reloadable = []string{
	"collection", "source.exclude", "source.full_document", "source.full_document_before_change", "source.on_history_lost", "snapshot", "log.level",
	"triggers", "trigger", "realtime",
}

// keepRunning puts back every value that a running instance cannot change, and
// lists the keys that differed.
func (l *loader) keepRunning(table, running reflect.Value, prefix string) {
	for i := range table.NumField() {
		tag := table.Type().Field(i).Tag.Get("toml")
		key, value := prefix+tag, table.Field(i)
		switch {
		case slices.Contains(reloadable, key) || !value.CanSet():
		case tag != "" && isTable(value.Type()):
			l.keepRunning(value, running.Field(i), key+".")
		case tag != "" || prefix != "":
			// A credential's file is read again for each connection anyway.
			rotates := l.config.Files[key] != "" && l.config.Files[key] == l.running.Files[key] && !strings.HasPrefix(key, "redaction.")
			if tag != "" && !rotates && !reflect.DeepEqual(value.Interface(), running.Field(i).Interface()) {
				l.config.NeedRestart = append(l.config.NeedRestart, key)
			}
			value.Set(running.Field(i))
		}
	}
}
