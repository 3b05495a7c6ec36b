package app

import (
	"context"
	"fmt"
	"runtime/debug"
	"time"

	"tailrace/internal/config"
	"tailrace/internal/event"
	"tailrace/internal/ops"
	"tailrace/internal/rules"
	"tailrace/internal/verify"
	"tailrace/internal/wire"
	"tailrace/source"
)

// VerifyOptions says what to compare.
type VerifyOptions struct {
	// Namespace names one watched collection.
	Namespace string
	// Sink is empty for the default one.
	Sink string
	// Wait is how long the pipeline is given to publish the writes in flight.
	Wait time.Duration
	// Repair has the leader publish what the broker lacks.
	Repair bool
}

// Verification is a comparison of a broker with a collection that is ready to run.
type Verification struct {
	verifier       verify.Verifier
	sourceOptions  source.Options
	repairIfNeeded bool
}

// NewVerification does not touch the network, so each of its errors is a mistake in opts or in cfg.
func NewVerification(cfg *config.Config, opts VerifyOptions) (Verification, error) {
	pattern, err := rules.ParsePattern(opts.Namespace)
	if err != nil || !pattern.Literal() {
		return Verification{}, fmt.Errorf("%q: want one collection, such as shop.orders", opts.Namespace)
	}
	s, err := SinkFlag(cfg, opts.Sink)
	if err != nil {
		return Verification{}, err
	}
	ns := event.ParseNamespace(opts.Namespace)
	switch {
	case !cfg.Rules.For(ns).Watched:
		return Verification{}, fmt.Errorf("%s is not watched", ns)
	case !s.View.Selects(ns):
		return Verification{}, fmt.Errorf("the sink %s does not get %s; name another with --sink", s.Name, ns)
	case s.KeyHidesID(pattern):
		return Verification{}, fmt.Errorf("on the sink %s, a delete of %s has neither a body nor the usual key, "+
			"so it does not say which document is gone; name another with --sink", s.Name, ns)
	}
	form := s.Forms.For(ns)
	return Verification{
		verifier: verify.Verifier{
			Collection: s.View.For(ns),
			View:       s.View,
			Routes:     s.Routes,
			Keys:       cfg.Keys,
			Sink:       s.Name,
			Broker:     Broker(cfg, s),
			Form:       form,
			Table:      s.IsTable(),
			Tombstones: s.IsTable() || s.TombstonesFor.For(ns) ||
				s.Type == config.KafkaSink && form.Format == wire.Document,
			Wait: opts.Wait,
		},
		sourceOptions:  source.Options{Rules: cfg.Rules, ReadPreference: cfg.Snapshot.ReadPreference},
		repairIfNeeded: opts.Repair,
	}, nil
}

// Run makes the comparison, and the repair if one was asked for.
func (v Verification) Run(ctx context.Context, client ops.Client) (*verify.Report, error) {
	// Nearly all of the heap is digests, which the collector need not scan, so collecting often is cheap.
	debug.SetGCPercent(20)

	verifier := v.verifier
	verifier.Client = client
	from := source.New(client.Mongo, v.sourceOptions)
	verifier.Oplog = from.Oplog
	verifier.Documents = from.Documents
	report, err := verifier.Run(ctx)
	if err != nil {
		return nil, err
	}
	if v.repairIfNeeded && report.Wrong() > 0 {
		if err := verifier.Repair(ctx, report); err != nil {
			return nil, err
		}
	}
	return report, nil
}
