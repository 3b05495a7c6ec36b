package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

// measureTriggers times the calls for a backlog that is already in the broker.
func (r *rig) measureTriggers(ctx context.Context) error {
	const events = 50_000
	b, err := r.writeBacklog(ctx, "triggering", orders(events))
	if err != nil {
		return err
	}
	var calls atomic.Int64
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	webhook := http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) {
		_, _ = io.Copy(io.Discard, in.Body)
		calls.Add(1)
	})
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: webhook}
	go server.Serve(listener) //nolint:errcheck // it ends on Close
	defer server.Close()      //nolint:errcheck // nothing is left to send
	trigger := fmt.Sprintf("[[trigger]]\nname = 't'\ncollection = '%s.%s'\nurl = 'http://%s'\nsecret = 'whsec_%032d'\n",
		database, b.Collection, listener.Addr(), 0)
	var lines strings.Builder
	fmt.Fprintf(&lines, "\nWebhook calls a second to a handler that does nothing, for %d events, median of %d rounds\n",
		events, r.rounds)
	for _, c := range consumersBrokers() {
		for _, rule := range []string{"", `when = 'after.status != "void"'`, "ordered = true"} {
			var rates []float64
			for range r.rounds {
				rate, err := r.callRate(ctx, c, b.job, trigger+rule, &calls)
				if err != nil {
					return err
				}
				log.Printf("triggers, %s %s: %.0f calls/s", c.name, rule, rate)
				rates = append(rates, rate)
			}
			fmt.Fprintf(&lines, "  %-5s %-32s %.0f\n", c.name, rule, percentile(rates, 50))
		}
	}
	_, err = io.WriteString(os.Stdout, lines.String())
	return err
}

func (r *rig) callRate(ctx context.Context, c contender, j job, settings string, calls *atomic.Int64) (float64, error) {
	t, err := r.prepare(ctx, c, j)
	if err != nil {
		return 0, err
	}
	defer t.close(ctx)
	// A first start stores the trigger's place, before anything is published.
	first, err := r.startConsumer(ctx, t, "triggers", settings)
	if err != nil {
		return 0, err
	}
	first.Stop()
	if err := r.launch(t, tailrace("")); err != nil {
		return 0, err
	}
	if err := t.await(ctx, func() bool { return t.broker.stored(ctx) >= j.Events }); err != nil {
		return 0, err
	}
	calls.Store(0)
	started := time.Now()
	running, err := r.startConsumer(ctx, t, "triggers", settings)
	if err != nil {
		return 0, err
	}
	defer running.Stop()
	if err := t.await(ctx, func() bool { return calls.Load() >= int64(j.Events) || !running.Running() }); err != nil {
		return 0, err
	}
	if !running.Running() {
		return 0, fmt.Errorf("it exited:\n%s", running.Log())
	}
	return float64(j.Events) / time.Since(started).Seconds(), nil
}
