package kafka

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"tailrace/test/testenv"
)

func TestATopicIsListedAsSoonAsAnotherClientHasMadeIt(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	testenv.Must(t, err)
	defer cluster.Close()
	dial := func() *Conn {
		client, err := Dial(t.Context(), Options{Brokers: cluster.ListenAddrs()})
		testenv.Must(t, err)
		t.Cleanup(client.Close)
		return client
	}
	maker, reader := dial(), dial()
	for i := range 5 {
		testenv.Must(t, maker.CreateTopic(t.Context(), fmt.Sprint("topic", i), TopicSpec{Partitions: 1}))
		if all, err := reader.Topics(t.Context()); err != nil || len(all) != i+1 {
			t.Fatalf("got %q, %v after %d were made", all.Names(), err, i+1)
		}
	}
}
