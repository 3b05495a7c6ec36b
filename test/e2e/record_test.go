package e2e

import (
	"fmt"

	"tailrace/checkpoint"
	"tailrace/checkpoint/file"
	"tailrace/checkpoint/mongodb"
	natsstore "tailrace/checkpoint/nats"
	"tailrace/internal/config"
	"tailrace/internal/conn"
	mongoconn "tailrace/internal/conn/mongo"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/seal"
	"tailrace/test/testenv"
)

// openStore opens the store that the world's keys name.
func (w *world) openStore() (store checkpoint.Store, closeStore func()) {
	name := w.keys["name"]
	switch config.Store(w.keys["checkpoint.store"]) {
	case config.StoreFile:
		return file.Visit(w.keys["checkpoint.path"], name), func() {}
	case config.StoreNATS:
		server := natsconn.Options{URL: conn.Secret(w.nats.URL)}
		bucket := natsstore.New(natsstore.Options{Server: server, Bucket: "tailrace_checkpoints", Key: name})
		return bucket, bucket.Close
	default:
		// The product gives a new connection three seconds and then tries again. This has one try, on a busy machine.
		client := mongoconn.New(conn.Secret(w.mongo.URI + "&serverSelectionTimeoutMS=60000"))
		return mongodb.New(client, "_tailrace", name), client.Close
	}
}

// checkpointClient returns a client that has loaded the record.
func (w *world) checkpointClient() (client *checkpoint.Client, closeStore func()) {
	w.Helper()
	keyring, err := seal.NewKeyring(w.keys["redaction.key"])
	w.must(err)
	store, closeStore := w.openStore()
	client = checkpoint.NewClient(store, checkpoint.Options{Name: w.keys["name"], Keys: keyring})
	_, err = client.Load(w.Context())
	w.must(err)
	return client, closeStore
}

func (w *world) record() checkpoint.Record {
	w.Helper()
	client, closeStore := w.checkpointClient()
	defer closeStore()
	return *client.Record()
}

func (w *world) awaitRecord(what string, done func(checkpoint.Record) bool) {
	w.Helper()
	testenv.Eventually(w, func() error {
		if record := w.record(); !done(record) {
			return fmt.Errorf("%s: the record is %+v", what, record)
		}
		return nil
	})
}

// awaitCheckpoint waits until the checkpoint has passed every write so far.
func (w *world) awaitCheckpoint() {
	w.Helper()
	now := w.now()
	w.awaitRecord("the checkpoint has not moved on", func(r checkpoint.Record) bool { return r.Position.Time >= now })
}

// awaitSnapshots waits until there has been a snapshot, and none is queued or running.
func (w *world) awaitSnapshots() {
	w.Helper()
	w.awaitRecord("a snapshot is not over", func(r checkpoint.Record) bool {
		return len(r.Snapshots) > 0 && r.NextSnapshot(nil) == nil
	})
}

// awaitStoredRows waits until the record counts more than so many rows of the first snapshot.
func (w *world) awaitStoredRows(rows int64) {
	w.Helper()
	w.awaitRecord("too few rows", func(r checkpoint.Record) bool {
		return len(r.Snapshots) > 0 && r.Snapshots[0].Rows() > rows
	})
}
