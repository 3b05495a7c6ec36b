package e2e

import (
	"fmt"
	"runtime"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/internal/memory"
	"tailrace/test/testenv"
)

// JSON is six times the size of these strings, and an update has three of them. The kernel's limit counts the addresses
// that the heap has ever used, so it is set above the bound on resident memory.
func TestTheLargestEventsStayWithinTheBound(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux applies ulimit -d to the heap, and reports a peak")
	}
	const defaultBuffer = 64 << 20
	bound := memory.Bound(defaultBuffer)
	for _, c := range []struct{ sink, format string }{{"nats", "json_canonical"}, {"kafka", "debezium"}} {
		t.Run(c.sink, func(t *testing.T) {
			w := worldOn(t, testenv.SharedMongo(t))
			if c.sink == "kafka" {
				w.useKafka(testenv.SharedKafka(t))
			}
			w.binary = plainBinary
			w.keys["sink."+c.sink+".format"] = c.format
			w.keys["sink."+c.sink+".on_too_large"] = "reference"
			w.keys["checkpoint.lease_ttl"] = "60s"
			w.useImages("required", "required")
			w.createWithImages("orders")
			w.file = `collection = [{name = "DB.orders", drop = ["ssn"], mask = ["card"]}]`
			w.start().stop()
			w.put("orders", bson.M{"_id": 1, "text": megabytes(15, "\x01")})
			w.put("orders", bson.M{"_id": 2, "numbers": make([]float64, 900_000)})
			w.update("orders", 1, bson.M{"$set": bson.M{"text": megabytes(15, "\x02")}})

			w.keys["http.listen"] = testenv.NewAddress(t)
			run := w.command("run")
			limited := testenv.Command("sh", "-c", fmt.Sprintf(`ulimit -d %d && exec "$0" run`, 2*bound>>10), run.Path)
			limited.Env, limited.Dir = run.Env, run.Dir
			running := w.spawn(limited)
			w.awaitCheckpoint()
			if peak, err := running.PeakMemory(); err != nil || peak > bound || w.sequence() != 3 {
				t.Errorf("%d messages took %d MiB: %v", w.sequence(), peak>>20, err)
			}
		})
	}
}
