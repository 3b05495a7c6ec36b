package kafka

import (
	"errors"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"tailrace/internal/fault"
	"tailrace/internal/preflight"
	"tailrace/sink"
	"tailrace/sink/sinktest"
	"tailrace/test/testenv"
)

// publishTheLargest publishes messages of just the size that the sink says it takes, and returns that size.
func (r *rig) publishTheLargest() int {
	r.t.Helper()
	r.open()
	limit, err := r.writer.Prepare(r.t.Context(), sink.Target{Namespace: sinktest.Orders})
	testenv.Must(r.t, err)
	units := unitsOf(3, limit.Bytes-len("key"))
	units[1].Messages[0].Large = &sink.Object{Name: "name", Body: bodiesOf(unitsOf(1, 3<<20))}
	testenv.Must(r.t, sinktest.Publish(r.t.Context(), r.writer, units))
	r.wantStored(r.ordersTopic(), bodiesOf(units))
	return limit.Bytes
}

func (r *rig) check() preflight.Report {
	report := preflight.New()
	New(r.opts).Preflight(r.t.Context(), &report)
	return report
}

func TestASegmentBoundsAMessageToo(t *testing.T) {
	t.Parallel()
	r := newRig(t, testenv.SharedKafka(t).KafkaClient, sink.ExactlyOnce)
	r.opts.TopicConfig = map[string]string{keyMaxBytes: "4194304", keySegmentBytes: "2097152"}
	testenv.Contains(t, strings.Join(r.check().Facts, "\n"), "up to 2.0 MiB")
	if limit := r.publishTheLargest(); limit < 2<<20-1024 {
		t.Errorf("the limit is %d", limit)
	}
}

// closeAtRequestsOver makes a cluster do as a broker does.
func closeAtRequestsOver(cluster *kfake.Cluster, limit int) {
	cluster.ControlKey(kmsg.Produce.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		return nil, errors.New("the request is too large"), len(request.AppendTo(nil)) > limit
	})
}

func TestARequestBoundsAMessageToo(t *testing.T) {
	t.Parallel()
	cluster, client := startFake(t, kfake.BrokerConfigs(map[string]string{"socket.request.max.bytes": "200000"}))
	closeAtRequestsOver(cluster, 200_000)
	newRig(t, client, sink.ExactlyOnce).publishTheLargest()
}

// The standard tier of Event Hubs has no transactions and no topic ids, and may not report any settings.
func TestAClusterWithFewerKindsOfRequest(t *testing.T) {
	t.Parallel()
	versions := kversion.V2_4_0()
	for _, key := range []kmsg.Key{kmsg.DescribeConfigs, kmsg.IncrementalAlterConfigs, kmsg.EndTxn} {
		versions.SetMaxKeyVersion(key.Int16(), -1)
	}
	cluster, client := startFake(t, kfake.MaxVersions(versions))
	closeAtRequestsOver(cluster, 1_046_528)

	r := newRig(t, client, sink.ExactlyOnce)
	r.opts.MaxRequestBytes = 1_000_000
	const advice = `delivery = "at_least_once"`
	testenv.Contains(t, strings.Join(r.check().Errors, "\n"), advice)
	if _, err := r.tryOpen(); !fault.IsFatal(err) || !strings.Contains(err.Error(), advice) {
		t.Errorf("got %v", err)
	}

	r.opts.Delivery = sink.AtLeastOnce
	r.publishTheLargest()
	report := r.check()
	testenv.Contains(t, strings.Join(report.Warnings, "\n"), "does not report its topics' settings")
	if len(report.Errors) > 0 {
		t.Errorf("got %v", report.Errors)
	}
	r.deleteTopic(r.ordersTopic())
	r.wantOrdersLost()
}

func TestARefusedRecordIsSortedByItsCode(t *testing.T) {
	t.Parallel()
	for code, want := range map[*kerr.Error]struct {
		fatal bool
		text  string
	}{
		kerr.UnknownServerError:         {false, "UNKNOWN_SERVER_ERROR"},
		kerr.PolicyViolation:            {false, "POLICY_VIOLATION"},
		kerr.NotEnoughReplicas:          {false, "NOT_ENOUGH_REPLICAS"},
		kerr.MessageTooLarge:            {false, "max_request_bytes"},
		kerr.TopicAuthorizationFailed:   {true, "lacks an ACL on the topic"},
		kerr.UnsupportedCompressionType: {true, `compression = "none"`},
	} {
		t.Run(code.Message, func(t *testing.T) {
			t.Parallel()
			cluster, client := startFake(t)
			r := newRig(t, client, sink.ExactlyOnce)
			r.fill()
			cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: code, Count: -1})
			err := r.tryPublish(sinktest.Orders, 1)
			if err == nil || fault.IsFatal(err) != want.fatal {
				t.Fatalf("got %v", err)
			}
			testenv.Contains(t, err.Error(), want.text, r.ordersTopic())
		})
	}
}
