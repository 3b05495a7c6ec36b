package natsqueue

import (
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/queue"
	"tailrace/test/testenv"
)

// putAReplicaBehind allows direct gets on the streams, and connects through a relay that denies them all.
func (f *fixture) putAReplicaBehind() {
	for _, name := range []string{"S", "S_TRIGGERS"} {
		stream, err := f.client.Stream(f.t.Context(), name)
		testenv.Must(f.t, err)
		config := stream.CachedInfo().Config
		config.AllowDirect = true
		_, err = f.client.UpdateStream(f.t.Context(), config)
		testenv.Must(f.t, err)
	}
	core := f.client.Conn()
	_, err := core.Subscribe("relay.>", func(request *nats.Msg) {
		route := strings.TrimPrefix(request.Subject, "relay.")
		if strings.HasPrefix(route, "DIRECT.GET.") {
			_ = request.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}}}) // the reader would time out
			return
		}
		_ = core.PublishRequest(jetstream.DefaultAPIPrefix+route, request.Reply, request.Data)
	})
	testenv.Must(f.t, err)
	f.client.JetStream, err = jetstream.NewWithAPIPrefix(core, "relay")
	testenv.Must(f.t, err)
}

func TestAReplicaThatIsBehindHidesNothing(t *testing.T) {
	t.Parallel()
	f := newFixture(t, 0)
	f.publish(1)
	journal := f.queue.journal
	testenv.Must(t, journal.Record(t.Context(), queue.Expired("gap", 7, "the stream")))
	f.putAReplicaBehind()

	f.wantGaps(7)
	if _, found, err := journal.Find(t.Context(), queue.Gap, "gap"); !found {
		t.Errorf("the entry is not found (%v)", err)
	}
	if _, revision, err := journal.load(t.Context(), markKey); revision == 0 {
		t.Errorf("the mark is not found (%v)", err)
	}
	if backlog, err := f.queue.Backlog(t.Context()); backlog.Oldest.IsZero() {
		t.Errorf("the backlog has no oldest message (%v)", err)
	}
}
