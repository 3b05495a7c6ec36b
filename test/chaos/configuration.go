package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"text/template"
)

// configuration is what the file is made from. Reloads change the fields from Readers on.
type configuration struct {
	MongoDB, NATS string
	Kafka         []string
	Key, LeaseTTL string
	Images        bool
	// Rules hide the canaries. A run that is broken on purpose goes without them.
	Rules bool
	// Released leaves out all that the last release does not know.
	Released bool

	Readers, SnapshotRate, GuestPartitions int
	HasGuest, OnlyLiveOffers, WatchesLog   bool
}

const redactionKey = "a key for the campaign and nothing else"

var configurationFile = template.Must(template.New("").Parse(`
{{- define "kafka"}}brokers = [{{range .Kafka}}"{{.}}", {{end}}]
partitions = 3{{end}}
{{- define "nats"}}url = "{{.NATS}}"
replicas = 3{{end}}
log.level = "debug"
redaction.key = "{{.Key}}"
checkpoint = { interval = "300ms", lease_ttl = "{{.LeaseTTL}}" }
snapshot.rate = {{.SnapshotRate}}

[source]
uri = "{{.MongoDB}}"
{{if not .Released}}readers = {{.Readers}}{{end}}
{{if .Images}}full_document = "whenAvailable"
full_document_before_change = "whenAvailable"{{end}}

[[collection]]
name = "shop.*"
snapshot = true
{{if .Rules}}drop = ["customer.ssn"]
mask = ["pin"]
hash = ["customer.email"]

[[collection]]
name = "shop.people"
hash = ["_id"]{{end}}

{{if .OnlyLiveOffers}}[[collection]]
name = "shop.offers"
where = { live = true }{{end}}

{{if .WatchesLog}}[[collection]]
name = "audit.log"
snapshot = true{{end}}

[sink.nats]
{{template "nats" .}}
{{if .Images}}format = "bson"{{end}}

[sink.kafka]
{{template "kafka" .}}
topic = "cdc.all"
{{if .Images}}format = "bson"{{end}}

{{if not .Released}}[sink.routed]
type = "kafka"
{{template "kafka" .}}
topic = "{prefix}.{collection}"
key = "order-{id}"
headers = { document = "{id}" }

[[sink.routed.collection]]
name = "shop.orders"
{{if .Rules}}drop = ["note"]{{end}}

[sink.table]
type = "nats"
{{template "nats" .}}
retain = "latest"
collection = [{ name = "shop.orders" }, { name = "shop.offers" }, { name = "shop.moving" }]
{{end}}

{{if .HasGuest}}[sink.guest]
type = "nats"
{{template "nats" .}}
subject = "{prefix}.{collection}.{partition}.{op}"
partitions = {{.GuestPartitions}}
collection = [{ name = "shop.stock" }]{{end}}
`))

func (r *rig) configurationPath() string { return filepath.Join(r.dir, "tailrace.toml") }

// writeConfiguration replaces the file in one step, as a process may be reading it.
func (r *rig) writeConfiguration() error {
	var text strings.Builder
	if err := configurationFile.Execute(&text, r.config); err != nil {
		return err
	}
	next := r.configurationPath() + ".new"
	if err := os.WriteFile(next, []byte(text.String()), 0o600); err != nil {
		return err
	}
	return os.Rename(next, r.configurationPath())
}

// reconfigure changes the file, and has both instances reload it.
func (r *rig) reconfigure(change func(*configuration)) error {
	change(&r.config)
	if err := r.writeConfiguration(); err != nil {
		return err
	}
	for _, i := range r.instances {
		i.Signal(syscall.SIGHUP)
	}
	return nil
}

// addEverything turns on all that reloads can take away.
func addEverything(c *configuration) {
	c.Released = false
	c.HasGuest = true
	c.WatchesLog = true
}

func (r *rig) reloadFaults() []fault {
	reload := func(name string, weight int, change func(*configuration)) fault {
		return fault{"reload: " + name, weight, func(context.Context) error { return r.reconfigure(change) }}
	}
	return []fault{
		reload("readers and rate", 3, func(c *configuration) {
			c.Readers = 1 + r.random.IntN(4)
			c.SnapshotRate = 1000 * r.random.IntN(4)
		}),
		reload("a sink comes or goes", 3, func(c *configuration) { c.HasGuest = !c.HasGuest }),
		reload("a sink's subjects", 2, func(c *configuration) { c.GuestPartitions = 2 + r.random.IntN(4) }),
		reload("a where", 3, func(c *configuration) { c.OnlyLiveOffers = !c.OnlyLiveOffers }),
		reload("another database", 3, func(c *configuration) { c.WatchesLog = !c.WatchesLog }),
	}
}
