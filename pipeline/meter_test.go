package pipeline

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
)

func TestAChangeThatIsReadAgainKeepsItsAge(t *testing.T) {
	now := time.Now()
	token := bsoncore.NewDocumentBuilder().AppendString("_data", "82"+event.TimeAt(now.Add(-time.Hour)).Hex()).Build()
	change := bsoncore.NewDocumentBuilder().AppendDocument("_id", token).Build()
	var m meter
	m.lead(query.Cluster{Clock: now}, &checkpoint.Record{}, []string{"nats"})
	outputs := output.NewGroup(output.Options{Config: output.Config{Name: "nats"}}).Members()
	m.watch(outputs[0])
	m.reply(event.Batch{Events: [][]byte{change}, Reached: event.TimeAt(now)}, outputs)
	if lag := m.lag("nats"); lag.Round(time.Minute) != time.Hour {
		t.Errorf("the lag is %s", lag)
	}
}
