package mongo

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/fault"
	"tailrace/test/testenv"
)

func TestAShardedClusterThatCannotSplitEventsIsToldToUpgrade(t *testing.T) {
	err := Explain(mongo.CommandError{Code: 6528200, Message: "Invalid request for v2 resume tokens"})
	if !fault.IsFatal(err) {
		t.Fatalf("got %v", err)
	}
	testenv.Contains(t, err.Error(), "sharded cluster", "upgrade it to 6.0.16")
}
