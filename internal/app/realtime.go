package app

import (
	"context"
	"net"
	"net/http"
	"reflect"
	"time"

	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/memory"
	"tailrace/internal/metrics"
	"tailrace/internal/realtime"
)

// RunRealtime streams changes from a broker to browsers until ctx ends.
func RunRealtime(ctx context.Context, p Process, reloads Reloads) error {
	memory.Limit()
	registry := metrics.NewRegistry(p.Version)
	server := realtime.New(registry, p.Log.Logger)
	if err := server.Apply(ctx, realtimeOptions(p.Config), true); err != nil {
		return err
	}
	address := p.Config.Realtime.Listen
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return fault.Fatalf("cannot serve browsers: %v", err).Fixf("set realtime.listen to a free address")
	}
	defer server.Serve(listener)()
	stop, err := p.serveHTTP(ctx, http.NewServeMux(), server.Ready, registry)
	if err != nil {
		return err
	}
	defer stop()
	p.Log.Info("serving browsers", "url", "http://"+config.Reachable(address)+"/events")
	return reloads.serve(ctx, p, registry, server.Fatal(), func(old, next *config.Config) error {
		if next.Realtime.Listen != address {
			next.NeedRestart = append(next.NeedRestart, "realtime.listen")
		}
		return server.Apply(ctx, realtimeOptions(next), !haveSameSources(old, next))
	})
}

func haveSameSources(old, next *config.Config) bool {
	oldHistory, oldTable := old.RealtimeSinks()
	history, table := next.RealtimeSinks()
	return config.SameSink(oldHistory, history) && config.SameSink(oldTable, table) &&
		reflect.DeepEqual(realtimeSources(old), realtimeSources(next))
}

// realtimeSources returns what realtime reads, without the readers of the brokers, so that two can be compared.
func realtimeSources(cfg *config.Config) realtime.Sources {
	section := cfg.Realtime
	sources := realtime.Sources{
		Collections:  section.Collections,
		Remember:     time.Duration(section.Remember),
		StreamBuffer: int64(section.StreamBuffer),
		TotalBuffer:  int64(section.TotalBuffer),
		MaxStreams:   section.MaxStreams,
		MaxInitial:   section.MaxInitial,
	}
	for _, revoke := range section.Revoke {
		sources.Revokers = append(sources.Revokers, realtime.Revoker{
			Collection: event.ParseNamespace(revoke.Collection.String()),
			Claim:      revoke.Claim,
			Field:      string(revoke.Field),
		})
	}
	return sources
}

func realtimeOptions(cfg *config.Config) realtime.Options {
	section := cfg.Realtime
	access := realtime.Access{
		Secret:    func() conn.Secret { return section.Secret.Renewed(cfg.Files["realtime.secret"]) },
		JWKS:      section.JWKS,
		Issuer:    section.Issuer,
		Audience:  section.Audience,
		Keys:      cfg.Keys,
		Origins:   section.Origins,
		Heartbeat: time.Duration(section.Heartbeat),
	}
	for _, path := range section.RequiredScope {
		access.RequiredScope = append(access.RequiredScope, string(path))
	}
	sources := realtimeSources(cfg)
	history, table := cfg.RealtimeSinks()
	sources.History = Broker(cfg, history)
	sources.Table = Broker(cfg, table)
	return realtime.Options{Sources: sources, Access: access}
}
