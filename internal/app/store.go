package app

import (
	"time"

	"tailrace/checkpoint"
	"tailrace/checkpoint/file"
	"tailrace/checkpoint/mongodb"
	natsstore "tailrace/checkpoint/nats"
	"tailrace/internal/config"
	mongoconn "tailrace/internal/conn/mongo"
)

// store is the configured home of a pipeline's checkpoint record.
type store struct {
	backend checkpoint.Store
	opts    checkpoint.Options
	close   func()
	// reloadCredentials reports whether the store has a MongoDB client of its own, and that has new credentials.
	reloadCredentials func() bool
}

func (s store) client() *checkpoint.Client { return checkpoint.NewClient(s.backend, s.opts) }

func (s store) leader() *checkpoint.Leader { return checkpoint.NewLeader(s.backend, s.opts) }

// fileOpener is file.Open for an instance, which locks other instances out, and visitFile for a command.
type fileOpener func(path, name string) (*file.Store, error)

func visitFile(path, name string) (*file.Store, error) { return file.Visit(path, name), nil }

// openStore does not touch the network. It uses sourceMongo if the checkpoint is kept in the source.
func openStore(cfg *config.Config, sourceMongo *mongoconn.Conn, openFile fileOpener) (store, error) {
	section := cfg.Checkpoint
	s := store{
		opts: checkpoint.Options{
			Name:      cfg.Name,
			LeaseTTL:  time.Duration(section.LeaseTTL),
			Exclusive: section.Store == config.StoreFile,
			Keys:      cfg.Keys,
		},
		close:             func() {},
		reloadCredentials: func() bool { return false },
	}
	switch {
	case section.Store == config.StoreFile:
		opened, err := openFile(section.Path, cfg.Name)
		if err != nil {
			return store{}, err
		}
		s.backend = opened
		s.close = opened.Close
	case section.Store == config.StoreNATS:
		bucket := natsstore.New(natsStoreOptions(cfg))
		s.backend = bucket
		s.close = bucket.Close
	case cfg.CheckpointInSource():
		s.backend = mongodb.New(sourceMongo, section.Database, cfg.Name)
	default:
		mongo := mongoconn.New(section.URI).From(cfg.Files["checkpoint.uri"])
		s.backend = mongodb.New(mongo, section.Database, cfg.Name)
		s.close = mongo.Close
		s.reloadCredentials = mongo.Renew
	}
	return s, nil
}

func natsStoreOptions(cfg *config.Config) natsstore.Options {
	return natsstore.Options{
		Server:   cfg.Checkpoint.NATS,
		Bucket:   cfg.Checkpoint.Bucket,
		Key:      cfg.Name,
		Replicas: cfg.Sink[config.NATSSink].Replicas,
	}
}
