package app

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"tailrace/internal/config"
	"tailrace/internal/conn"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/memory"
	"tailrace/internal/metrics"
	"tailrace/internal/realtime"
)

// RunRealtime streams changes from NATS to browsers until ctx ends.
func RunRealtime(ctx context.Context, p Process) error {
	memory.Limit()
	declineReloads(p.Log)

	registry := metrics.NewRegistry(p.Version)
	s, err := p.Config.RealtimeSink()
	if err != nil {
		return err
	}
	server, err := realtime.New(ctx, realtimeOptions(p.Config, s, p.Log.Logger), registry)
	if err != nil {
		return err
	}
	address := p.Config.Realtime.Listen
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	if err != nil {
		return fault.Fatalf("cannot serve browsers: %v", err).Fixf("set realtime.listen to a free address")
	}
	stop, err := p.serveHTTP(ctx, http.NewServeMux(), server.Ready, registry)
	if err != nil {
		return err
	}
	defer stop()
	p.Log.Info("serving browsers", "url", "http://"+config.Reachable(address)+"/events")
	return server.Run(ctx, listener)
}

func realtimeOptions(cfg *config.Config, s *config.Sink, log *slog.Logger) realtime.Options {
	section := cfg.Realtime
	var revokers []realtime.Revoker
	for _, revoke := range section.Revoke {
		collection := event.ParseNamespace(revoke.Collection.String())
		revokers = append(revokers, realtime.Revoker{Collection: collection, Claim: revoke.Claim})
	}
	return realtime.Options{
		Broker:       natsReader(s),
		Collections:  section.Collections,
		Revokers:     revokers,
		Secret:       func() conn.Secret { return section.Secret.Renewed(cfg.Files["realtime.secret"]) },
		JWKS:         section.JWKS,
		Issuer:       section.Issuer,
		Audience:     section.Audience,
		Keys:         cfg.Keys,
		Origins:      section.Origins,
		Remember:     time.Duration(section.Remember),
		Heartbeat:    time.Duration(section.Heartbeat),
		StreamBuffer: int64(section.StreamBuffer),
		TotalBuffer:  int64(section.TotalBuffer),
		MaxStreams:   section.MaxStreams,
		Log:          log,
	}
}
