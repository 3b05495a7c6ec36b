package pipeline

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
)

func TestAChangeThatIsReadAgainKeepsItsAge(t *testing.T) {
	now := time.Now()
	token := bsoncore.NewDocumentBuilder().AppendString("_data", "82"+event.TimeAt(now.Add(-time.Hour)).Hex()).Build()
	change := bsoncore.NewDocumentBuilder().AppendDocument("_id", token).Build()
	var m meter
	m.reply(event.Batch{Events: [][]byte{change}, Reached: event.TimeAt(now)})
	if lag, _ := m.read(); lag.Round(time.Minute) != time.Hour {
		t.Errorf("the lag is %s", lag)
	}
}
