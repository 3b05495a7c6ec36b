package natsread

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/wire"
	"tailrace/test/testenv"
)

// withAReplicaBehind connects through a relay that denies the first direct get on each subject.
func withAReplicaBehind(t *testing.T, server *testenv.NATS) *Stream {
	t.Helper()
	core := server.JS.Conn()
	denied := map[string]bool{}
	_, err := core.Subscribe("relay.>", func(request *nats.Msg) {
		route := strings.TrimPrefix(request.Subject, "relay.")
		if strings.HasPrefix(route, "DIRECT.GET.") && !denied[route] {
			denied[route] = true
			_ = request.RespondMsg(&nats.Msg{Header: nats.Header{"Status": {"404"}}}) // the reader would time out
			return
		}
		_ = core.PublishRequest(jetstream.DefaultAPIPrefix+route, request.Reply, request.Data)
	})
	testenv.Must(t, err)
	relayed, err := jetstream.NewWithAPIPrefix(core, "relay")
	testenv.Must(t, err)
	stream, err := NATS{Client: relayed, Stream: "S", Prefix: "cdc"}.Dial(t.Context())
	testenv.Must(t, err)
	t.Cleanup(stream.Close)
	return stream
}

func TestAReplicaThatIsBehindDoesNotMakeAMessageGone(t *testing.T) {
	t.Parallel()
	server := testenv.NewNATS(t, testenv.NATSOptions{})
	_, stored := natsWith(t, server, 3)
	config := stored.CachedInfo().Config
	config.AllowDirect = true
	_, err := server.JS.UpdateStream(t.Context(), config)
	testenv.Must(t, err)
	if m, err := withAReplicaBehind(t, server).Get(t.Context(), 1); err != nil || len(m.Body) != 3 {
		t.Errorf("got %+v and %v", m, err)
	}
}

func TestAReplicaThatIsBehindDoesNotMakeALargeBodyGone(t *testing.T) {
	t.Parallel()
	server := testenv.NewNATS(t, testenv.NATSOptions{})
	bucket, err := server.JS.CreateObjectStore(t.Context(), jetstream.ObjectStoreConfig{Bucket: "B"})
	testenv.Must(t, err)
	_, errKept := bucket.PutString(t.Context(), "kept", "body")
	_, errDeleted := bucket.PutString(t.Context(), "deleted", "body")
	testenv.Must(t, errors.Join(errKept, errDeleted, bucket.Delete(t.Context(), "deleted")))

	stream := withAReplicaBehind(t, server)
	if body, err := stream.readLarge(t.Context(), wire.Ref{Bucket: "B", Name: "kept"}); string(body) != "body" {
		t.Errorf("got %q and %v", body, err)
	}
	for _, name := range []string{"deleted", "unknown"} {
		_, err := stream.readLarge(t.Context(), wire.Ref{Bucket: "B", Name: name})
		if !errors.Is(err, jetstream.ErrObjectNotFound) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
