package config

import (
	"reflect"
	"slices"
	"strings"

	"tailrace/internal/conn"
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

// CredentialFiles returns every file of the brokers' that can be rotated.
func (c *Config) CredentialFiles() []string {
	nats, kafka := c.Sink.NATS, c.Sink.Kafka
	paths := []string{nats.CredentialsFile, kafka.SASL.TokenFile}
	for _, tls := range []conn.TLS{nats.TLS, kafka.TLS} {
		paths = append(paths, tls.CAFile, tls.CertFile, tls.KeyFile)
	}
	for _, key := range []string{"sink.nats.url", "sink.nats.password", "sink.nats.token", "sink.nats.nkey", "sink.kafka.sasl.password", "checkpoint.uri"} {
		paths = append(paths, c.Files[key])
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// SourceMongo returns a client for the source without touching the network.
func (c *Config) SourceMongo() *conn.Mongo {
	return conn.NewMongo(c.Source.URI).From(c.Files["source.uri"])
}

// CheckpointInSource reports whether the checkpoint is kept in the source.
func (c *Config) CheckpointInSource() bool {
	return c.Checkpoint.Store == StoreMongoDB && c.Checkpoint.URI == c.Source.URI
}
