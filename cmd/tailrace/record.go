package main

import (
	"cmp"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"tailrace/checkpoint"
	"tailrace/checkpoint/file"
	"tailrace/checkpoint/mongodb"
	natsstore "tailrace/checkpoint/nats"
	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/ops"
)

func openKeeper(cfg *config.Config, sourceMongo *conn.Mongo, openFile func(path, name string) (*file.Store, error)) (keeper *checkpoint.Keeper, closeStore func(), err error) {
	c := cfg.Checkpoint
	opts := checkpoint.Options{Name: cfg.Name, LeaseTTL: time.Duration(c.LeaseTTL), Exclusive: c.Store == config.StoreFile, Keys: cfg.Keys}
	switch {
	case c.Store == config.StoreFile:
		store, err := openFile(c.Path, cfg.Name)
		if err != nil {
			return nil, nil, err
		}
		return checkpoint.NewKeeper(store, opts), store.Close, nil
	case c.Store == config.StoreNATS:
		store := natsstore.New(natsstore.Options{Server: c.NATS, Bucket: c.Bucket, Key: cfg.Name, Replicas: cfg.Sink.NATS.Replicas})
		return checkpoint.NewKeeper(store, opts), store.Close, nil
	case c.URI == cfg.Source.URI:
		return checkpoint.NewKeeper(mongodb.New(sourceMongo, c.Database, cfg.Name), opts), func() {}, nil
	default:
		mongo := conn.NewMongo(c.URI)
		return checkpoint.NewKeeper(mongodb.New(mongo, c.Database, cfg.Name), opts), mongo.Close, nil
	}
}

func visitFile(path, name string) (*file.Store, error) { return file.Visit(path, name), nil }

// addRecordFlags adds the flags that say where a pipeline's record is.
func addRecordFlags(cmd *cobra.Command) {
	cmd.Flags().Bool("embedded", false, "use the checkpoint file of an embedded instance (embedded.enabled)")
	bindKey(cmd, "embedded", "embedded.enabled")
	addKeyFlags(cmd, nameFlag, mongoURIFlag, natsURLFlag, dataDirFlag)
}

// withDesk runs a command that reads or amends the record, beside any running instance.
func withDesk(cmd *cobra.Command, do func(ops.Desk) error) error {
	cfg, _, err := load(cmd, config.NeedRecord)
	if err != nil {
		return err
	}
	mongo := conn.NewMongo(cfg.Source.URI)
	defer mongo.Close()
	keeper, closeStore, err := openKeeper(cfg, mongo, visitFile)
	if err != nil {
		return failed(err)
	}
	defer closeStore()
	desk := ops.Desk{Keeper: keeper, Rules: cfg.Rules, By: whoami()}
	if cfg.Source.URI != "" {
		desk.Mongo = mongo
	}
	if err := desk.Load(cmd.Context()); err != nil {
		return failed(err)
	}
	return usageOrFailure(do(desk))
}

func whoami() string {
	name := strconv.Itoa(os.Getuid())
	if current, err := user.Current(); err == nil {
		name = cmp.Or(current.Username, name)
	}
	host, _ := os.Hostname() // only a hint
	return name + "@" + host
}
