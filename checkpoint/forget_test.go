package checkpoint

import (
	"encoding/json"
	"strings"
	"testing"

	"tailrace/internal/event"
)

func TestAnErasedDocumentLeavesTheRecord(t *testing.T) {
	const ada, bob = `{"_id":"ada"}`, `{"_id":"bob"}`
	var r Record
	for _, poison := range []Poison{
		{Namespace: "shop.users", Key: ada, Sink: "kafka"}, {Namespace: "shop.users", Key: bob},
		{Namespace: "shop.pets", Key: ada},
	} {
		r.Poisons = append(r.Poisons, poison)
		r.Gaps = append(r.Gaps, Gap{Namespaces: []string{poison.Namespace}, Keys: []string{poison.Key}})
		r.AddAuditEntry("a person", "skip", poison.String())
	}
	r.ForgetDocument(event.ParseNamespace("shop.users"), func(key string) bool { return key == ada })
	stored, err := json.Marshal(r)
	text := string(stored)
	if err != nil || strings.Count(text, "ada") != 3 || strings.Count(text, "bob") != 3 ||
		!strings.HasSuffix(r.Audit[0].Detail, "), for the sink kafka") || !r.Gaps[0].MoreKeys {
		t.Errorf("the record is %s: %v", text, err)
	}
}

func TestAFaultThatIsOverHasNoKey(t *testing.T) {
	poison := Poison{Namespace: "shop.users", Key: `{"_id":"ada"}`}
	fault := Fault{Error: poison.String() + " is too large", Lasts: true}
	if fault.End(); strings.Contains(fault.Error, "ada") || !strings.HasSuffix(fault.Error, ") is too large") {
		t.Errorf("got %+v", fault)
	}
}
