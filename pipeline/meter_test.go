package pipeline

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
	"tailrace/pipeline/transform"
	"tailrace/test/testenv"
)

func TestAChangeThatIsReadAgainKeepsItsAge(t *testing.T) {
	now := time.Now()
	token := bsoncore.NewDocumentBuilder().AppendString("_data", "82"+event.TimeAt(now.Add(-time.Hour)).Hex()).Build()
	change := bsoncore.NewDocumentBuilder().AppendDocument("_id", token).Build()
	var m meter
	m.lead(query.Cluster{Clock: now}, &checkpoint.Record{}, []string{"nats"})
	outputs := output.NewGroup(output.Options{Config: output.Config{Name: "nats"}}).Members()
	m.watch(outputs[0])
	set, _ := rules.New(rules.Options{})
	batch := event.Batch{Events: [][]byte{change}, Reached: event.TimeAt(now)}
	testenv.Must(
		t,
		transform.NewResolver(transform.Options{Rules: set}).
			Batch(t.Context(), batch, func(round transform.Round) error {
				m.reply(round, outputs)
				return nil
			}),
	)
	if lag := m.lag("nats"); lag.Round(time.Minute) != time.Hour {
		t.Errorf("the lag is %s", lag)
	}
}
