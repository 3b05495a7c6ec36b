// Package config builds the checked configuration from defaults, a file, the
// environment and flags, and reports every mistake in them at once.
//
// Load has three steps. bind has koanf merge the layers and decode them into a
// Config, derive fills in the defaults that depend on other keys, and the checks
// look at what the values mean.
package config

import (
	"slices"
	"time"

	"tailrace/internal/conn"
	mongoconn "tailrace/internal/conn/mongo"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
	"tailrace/internal/wire"
)

// Config is the whole configuration. A field's toml tag is its key, and a
// oneof tag lists the values it may have. Each conn.Secret also has a key that
// ends in _file. config.example.toml explains them all.
type Config struct {
	Name        string           `toml:"name"`
	Source      Source           `toml:"source"`
	Collections []Collection     `toml:"collection"`
	Redaction   Redaction        `toml:"redaction"`
	Snapshot    Snapshot         `toml:"snapshot"`
	Pipeline    Pipeline         `toml:"pipeline"`
	Sink        map[string]*Sink `toml:"sink"`
	Embedded    Embedded         `toml:"embedded"`
	Checkpoint  Checkpoint       `toml:"checkpoint"`
	Triggers    Triggers         `toml:"triggers"`
	Trigger     []Trigger        `toml:"trigger"`
	Realtime    Realtime         `toml:"realtime"`
	HTTP        HTTP             `toml:"http"`
	Log         Log              `toml:"log"`

	// Rules and Keys are made from the keys above, for commands that read MongoDB.
	Rules *rules.Set
	Keys  seal.Keyring
	// Files has the file that each secret was read from, by its key.
	Files map[string]string
	// NeedRestart is the keys that a reload found changed, and could not apply.
	NeedRestart []string
	// Warnings are for the log, which cannot exist before the configuration.
	Warnings []string

	// Unworkable says why triggers or realtime cannot give right results with what is published.
	Unworkable []string
	// hadFile says that there was a file, which a reload must then find too.
	hadFile bool
}

// Source is [source].
type Source struct {
	URI           conn.Secret     `toml:"uri"`
	Start         Start           `toml:"start"`
	StartAfter    ResumeToken     `toml:"start_after"`
	FullDocument  event.ImageMode `toml:"full_document" oneof:"off updateLookup whenAvailable required"`
	BeforeChange  event.ImageMode `toml:"full_document_before_change" oneof:"off whenAvailable required"`
	OnHistoryLost OnHistoryLost   `toml:"on_history_lost" oneof:"recover stop"`
	Exclude       []rules.Pattern `toml:"exclude"`
	Readers       int             `toml:"readers"`
}

// OnHistoryLost is what to do when the stream cannot go on from its position.
type OnHistoryLost string

// The values of OnHistoryLost.
const (
	Recover OnHistoryLost = "recover"
	Stop    OnHistoryLost = "stop"
)

// Collection is one [[collection]].
type Collection struct {
	Name         rules.Pattern   `toml:"name"`
	Watch        *bool           `toml:"watch"`
	Snapshot     *bool           `toml:"snapshot"`
	Operations   []event.Op      `toml:"operations" oneof:"insert update replace delete"`
	FullDocument event.ImageMode `toml:"full_document" oneof:"off updateLookup whenAvailable required"`
	BeforeChange event.ImageMode `toml:"full_document_before_change" oneof:"off whenAvailable required"`
	Where        *rules.Where    `toml:"where"`
	Match        rules.Match     `toml:"match"`
	Ignored      []rules.Path    `toml:"ignore_updates_to"`
	Hiding       `toml:",squash"`
	Reviewed     []rules.Path  `toml:"reviewed"`
	Topic        wire.Template `toml:"topic"`
	Key          rules.Key     `toml:"key" oneof:"_id document_key"`
}

// Hiding is the redaction rules of an entry.
type Hiding struct {
	Drop     []rules.Path `toml:"drop"`
	Mask     []rules.Path `toml:"mask"`
	Hash     []rules.Path `toml:"hash"`
	Keep     []rules.Path `toml:"keep"`
	KeysOnly bool         `toml:"keys_only"`
}

// Redaction is [redaction].
type Redaction struct {
	Key          conn.Secret   `toml:"key"`
	PreviousKeys []conn.Secret `toml:"previous_keys"`
}

// Snapshot is [snapshot].
type Snapshot struct {
	Rate           int    `toml:"rate"`
	ReadPreference string `toml:"read_preference" oneof:"primary primaryPreferred secondary secondaryPreferred nearest"`
}

// Pipeline is [pipeline].
type Pipeline struct {
	Buffer         Size `toml:"buffer"`
	CatchUpCursors int  `toml:"catch_up_cursors"`
}

// Embedded is [embedded].
type Embedded struct {
	Enabled bool   `toml:"enabled"`
	Listen  string `toml:"listen"`
	DataDir string `toml:"data_dir"`
}

// Store is a kind of checkpoint store.
type Store string

// The checkpoint stores.
const (
	StoreMongoDB Store = "mongodb"
	StoreNATS    Store = "nats"
	StoreFile    Store = "file"
)

// Checkpoint is [checkpoint].
type Checkpoint struct {
	Store    Store       `toml:"store" oneof:"mongodb nats file"`
	URI      conn.Secret `toml:"uri"`
	Database string      `toml:"database"`
	Bucket   string      `toml:"bucket"`
	Path     string      `toml:"path"`
	Interval Duration    `toml:"interval"`
	LeaseTTL Duration    `toml:"lease_ttl"`
	// HandshakeFirst is for a NATS server that URI names.
	HandshakeFirst bool `toml:"handshake_first"`

	// NATS is the server of the nats store.
	NATS natsconn.Options
}

// HTTP is [http].
type HTTP struct {
	Listen string      `toml:"listen"`
	Token  conn.Secret `toml:"token"`
	Pprof  bool        `toml:"pprof"`
}

// Log is [log].
type Log struct {
	Level  string `toml:"level" oneof:"debug info warn error"`
	Format string `toml:"format" oneof:"auto text json"`
}

// defaults is what the layers are decoded over. It leaves out the defaults that
// depend on other keys; see derive.
func defaults() Config {
	return Config{
		Name: "tailrace",
		Source: Source{
			FullDocument:  event.ImageLookup,
			BeforeChange:  event.ImageOff,
			OnHistoryLost: Recover,
			Readers:       2,
		},
		Snapshot: Snapshot{ReadPreference: "primary"},
		Pipeline: Pipeline{Buffer: 64 << 20, CatchUpCursors: 3},
		Embedded: Embedded{Listen: "127.0.0.1:4222", DataDir: "tailrace-data"},
		Checkpoint: Checkpoint{
			Database: "_tailrace", Bucket: "tailrace_checkpoints",
			Interval: Duration(time.Second), LeaseTTL: Duration(15 * time.Second),
		},
		Triggers: defaultTriggers(),
		Realtime: defaultRealtime(),
		HTTP:     HTTP{Listen: "127.0.0.1:9380"},
		Log:      Log{Level: "info", Format: "auto"},
	}
}

// CredentialFiles returns every file of the brokers' that can be rotated.
func (c *Config) CredentialFiles() []string {
	paths := []string{c.Files["checkpoint.uri"]}
	for _, s := range c.Sinks() {
		paths = append(paths, s.CredentialsFile, s.SASL.TokenFile, s.TLS.CAFile, s.TLS.CertFile, s.TLS.KeyFile)
		for _, secret := range []string{"url", "password", "token", "nkey", "sasl.password", "sasl.client_secret"} {
			paths = append(paths, c.Files[s.key(secret)])
		}
	}
	return slices.DeleteFunc(paths, func(path string) bool { return path == "" })
}

// SourceMongo returns a client for the source without touching the network.
func (c *Config) SourceMongo() *mongoconn.Conn {
	return mongoconn.New(c.Source.URI).From(c.Files["source.uri"])
}

// CheckpointInSource reports whether the checkpoint is kept in the source.
func (c *Config) CheckpointInSource() bool {
	return c.Checkpoint.Store == StoreMongoDB && c.Checkpoint.URI == c.Source.URI
}
