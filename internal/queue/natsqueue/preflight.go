package natsqueue

import (
	"context"
	"encoding/json"

	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
)

// Journal describes the stream in which all triggers keep their journals.
func (b Broker) Journal() natsconn.Asset {
	name := b.Stream + "_TRIGGERS"
	return natsconn.Asset{What: "the stream " + name, Stream: name, Replicas: b.Replicas, Size: 256 << 20}
}

// servicesJournal describes the stream in which all services keep their marks and leases.
func (b Broker) servicesJournal() natsconn.Asset {
	name := b.Stream + "_CONSUMERS"
	return natsconn.Asset{What: "the stream " + name, Stream: name, Replicas: b.Replicas, Size: 1 << 20}
}

// journalConfig returns the settings of the journals' stream. maxBytes is zero unless the account requires a size.
func journalConfig(asset natsconn.Asset, maxBytes int64) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name:              asset.Stream,
		Description:       "Positions, gaps and dead letters of Tailrace's consumers",
		Subjects:          []string{asset.Stream + ".>"},
		MaxMsgsPerSubject: 1,
		MaxBytes:          maxBytes,
		Discard:           jetstream.DiscardNew,
		Replicas:          asset.Replicas,
	}
}

func createJournal(ctx context.Context, nc *natsconn.Conn, asset natsconn.Asset) error {
	return nc.Create(ctx, asset, func(maxBytes int64) error {
		_, err := nc.JS.CreateStream(ctx, journalConfig(asset, maxBytes))
		return err
	})
}

// checkJournal fails if a stream that someone else has made would lose or confuse the journals' entries.
func checkJournal(config jetstream.StreamConfig) error {
	refuse := func(cause, fix string) error {
		return fault.Fatalf("the stream %s, which has consumers' positions and dead letters, %s",
			config.Name, cause).Fixf("%s", fix)
	}
	switch subjects := config.Name + ".>"; {
	case !natsconn.AnyCovers(config.Subjects, subjects):
		return refuse("does not take all of "+subjects, "add that to its subjects")
	case config.MaxMsgsPerSubject != 1 || config.DiscardNewPerSubject:
		return refuse("does not replace a message by the next on its subject",
			"set its max_msgs_per_subject to 1, without discard_new_per_subject")
	case config.MaxAge > 0:
		return refuse("expires them", "remove its max_age")
	case natsconn.DropsOld(config):
		return refuse("drops old ones at its limit", "set its discard policy to new")
	case natsconn.Transforms(config, config.Name):
		return refuse("changes their subjects", "remove its subject_transform")
	case config.Retention != jetstream.LimitsPolicy:
		return refuse("does not keep them", "make it again with limits retention")
	}
	return nil
}

// Preflight implements preflight.Checker.
func (b Broker) Preflight(ctx context.Context, report *preflight.Report) {
	asset := b.Journal()
	var stream *jetstream.StreamInfo
	var api string
	// The triggers may run as another user than the pipeline.
	err := b.Server.Peek(ctx, func(ctx context.Context, nc *natsconn.Conn) (err error) {
		api = nc.API
		stream, err = nc.StreamInfo(ctx, asset.Stream)
		return err
	})
	switch {
	case err != nil:
		report.Warn("%s was not checked: %v", asset.What, err)
	case stream == nil:
		report.Failed(b.planJournal(ctx, report, api))
	case !report.Failed(checkJournal(stream.Config)) && stream.Config.Storage == jetstream.MemoryStorage:
		report.Warn("%s is kept in memory, so a restart of NATS loses the dead letters; "+
			"use one with file storage", asset.What)
	}
}

func (b Broker) planJournal(ctx context.Context, report *preflight.Report, api string) error {
	asset := b.Journal()
	account, _, err := b.Server.PeekAccount(ctx, b.Replicas)
	if err != nil {
		return err
	}
	maxBytes, err := account.Reserve(asset)
	if err != nil {
		return err
	}
	body, _ := json.Marshal(journalConfig(asset, maxBytes)) // it has only plain fields
	command := preflight.Command("nats", "request", api+"STREAM.CREATE."+asset.Stream, string(body))
	what := "create " + asset.What
	create := func(ctx context.Context, nc *natsconn.Conn) error { return createJournal(ctx, nc, asset) }
	report.Plan(what+" for the triggers", command, b.Server.Step(what, create))
	return nil
}
