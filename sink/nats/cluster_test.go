package nats

import (
	"context"
	"encoding/json"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"
	"time"

	"tailrace/internal/conn"
	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

// The writes are too large for atomic batches, so they are fast ones where the server has those. A body names its
// writer, which shows a message that has been let through behind a rival's.
func TestRivalsOnThreeReplicasStoreEachMessageOnceThroughElections(t *testing.T) {
	testenv.NeedsExactlyOnce(t)
	const last, perWrite = 30_000, 3 * maxBatchMessages
	cluster, err := testenv.StartNATSCluster(t.Context(), t.TempDir())
	testenv.Must(t, err)
	defer cluster.Close()
	sinkAt := func(server *testenv.NATS) *Sink {
		s := New(Options{
			Server: natsconn.Options{URL: conn.Secret(server.URL)}, Pipeline: "test", Stream: streamName, Prefix: "cdc",
			Delivery: sink.ExactlyOnce, Replicas: 3, Log: slog.New(slog.DiscardHandler),
		})
		s.pace.budget = mostBudget
		return s
	}
	testenv.Eventually(t, func() error { return sinktest.Resume(t.Context(), sinkAt(cluster.Members[0]), 0) })

	var rivals sync.WaitGroup
	for i, server := range cluster.Members {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		rivals.Go(func() {
			for stored := 0; stored < last && t.Context().Err() == nil; {
				ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
				w, tail, err := sinktest.Open(ctx, sinkAt(server))
				if err == nil {
					stored, _ = strconv.Atoi(tail.Stamp)
					if random.IntN(8) == 0 {
						delay := time.Duration(random.IntN(30)) * time.Millisecond
						rivals.Go(func() { stepDown(server, delay) }) // so that none is due when the stream is read
					}
					err = sinktest.Publish(ctx, w, signed(i, stored+1, min(stored+perWrite, last)))
					w.Close()
				}
				cancel()
				if fault.IsFatal(err) { // losing to a rival is allowed
					t.Error(err)
					return
				}
			}
		})
	}
	rivals.Wait()
	leader, err := cluster.Leader(t.Context(), streamName)
	testenv.Must(t, err)
	messages, err := leader.Messages(t.Context(), streamName)
	if err != nil || len(messages) != last {
		t.Fatalf("there are %d messages, want %d: %v", len(messages), last, err)
	}
	var previous signature
	for i, m := range messages {
		var s signature
		testenv.Must(t, json.Unmarshal(m.Data(), &s))
		if s.Number != i+1 || s.Number != s.First && (s.Rival != previous.Rival || s.First != previous.First) {
			t.Fatalf("message %d is %+v, and follows %+v", i+1, s, previous)
		}
		previous = s
	}
}

// stepDown asks for an election, which the cluster may refuse during another.
func stepDown(server *testenv.NATS, delay time.Duration) {
	time.Sleep(delay)
	_, _ = server.JS.Conn().Request("$JS.API.STREAM.LEADER.STEPDOWN."+streamName, nil, 2*time.Second)
}

// signature is a body: which rival wrote it, and with which message that rival began.
type signature struct{ Rival, First, Number int }

func signed(rival, first, last int) []sink.Unit {
	units := sinktest.Units(first, last)
	for i := range units {
		units[i].Messages[0].Body, _ = json.Marshal(signature{rival, first, first + i})
	}
	return units
}
