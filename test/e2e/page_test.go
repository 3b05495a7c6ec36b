package e2e

import (
	"context"
	"flag"
	"fmt"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"tailrace/internal/ops"
	"tailrace/internal/retry"
	"tailrace/test/testenv"
)

var pictures = flag.String("pictures", "", "a folder in which the tests of the status page save pictures of it")

// look checks the layout on both screens: nothing sticks out, and no cell is squeezed into a column of letters.
func look(page testenv.Page, name string) {
	for _, screen := range []struct {
		name string
		use  func()
	}{{"phone", page.AsPhone}, {"desktop", page.AsDesktop}} {
		screen.use()
		page.Await(`document.documentElement.scrollWidth <= document.documentElement.clientWidth`)
		page.Await(`[...document.querySelectorAll("td")].every(td => td.offsetHeight < 40 || td.offsetWidth > 150)`)
		if *pictures != "" {
			page.Save(filepath.Join(*pictures, name+"-"+screen.name+".png"))
		}
	}
}

// writeToMany inserts into each of some collections, again and again until the test ends. Each round is a transaction,
// so that all of them have the same rate however slow the machine is.
func (w *world) writeToMany(collections int) {
	w.Helper()
	quick := w.mongo.Client.Database(w.db.Name(), options.Database().SetWriteConcern(writeconcern.W1()))
	for i := range collections {
		w.must(quick.CreateCollection(w.Context(), fmt.Sprint("tenant", i)))
	}
	round := func(ctx context.Context) (result any, err error) {
		for i := 0; i < collections && err == nil; i++ {
			result, err = w.db.Collection(fmt.Sprint("tenant", i)).InsertOne(ctx, bson.M{})
		}
		return result, err
	}
	session, err := w.mongo.Client.StartSession()
	w.must(err)
	ctx, cancel := context.WithCancel(w.Context())
	done := make(chan struct{})
	w.Cleanup(func() {
		cancel()
		<-done
	})
	go func() {
		defer close(done)
		defer session.EndSession(context.WithoutCancel(ctx))
		for retry.Sleep(ctx, 500*time.Millisecond) {
			_, _ = session.WithTransaction(ctx, round) // it fails at the end
		}
	}()
}

func TestTheStatusPageInHealth(t *testing.T) {
	w := newWorld(t)
	w.seed("products", 20_000)
	w.seed("small", 3)
	w.keys["snapshot.rate"] = "100"
	running := w.start()
	w.writeToMany(300)
	page := testenv.NewPage(t, "http://"+running.http)
	page.Shows("healthy")
	running.awaitStatus("the rate is that of the busiest collections alone", func(s ops.Status) bool {
		var busiest float64
		for _, c := range s.Collections {
			busiest += c.PerSecond
		}
		return len(s.Collections) == 20 && s.MessagesPerSecond > 5*busiest
	})
	page.Await(`parseInt(document.querySelector("#rate b").textContent) >
		2 * [...document.querySelectorAll("#collections td:last-child")].reduce((sum, td) => sum + +td.textContent, 0)`)

	w.output("snapshot", w.ns("small"))
	page.Await(`/done \d+ s ago/.test(document.body.innerText)`)
	w.output("snapshot", w.ns("products"), "--yes", "--no-wait")
	w.output("snapshot", "--cancel")
	page.Await(`/cancelled \d+ s ago/.test(document.body.innerText)`)
	w.output("snapshot", w.ns("products"), "--yes", "--no-wait")
	page.Shows("running")

	// A selection stays, and a screen reader hears the verdict only when it changes.
	page.Run(`getSelection().selectAllChildren(document.querySelector("#facts dd"));
		window.rewritten = window.refreshed = 0;
		const changes = {childList: true, characterData: true, subtree: true};
		new MutationObserver(() => rewritten++).observe(document.querySelector("#verdict"), changes);
		new MutationObserver(() => refreshed++).observe(document.querySelector("#rate .line"), {attributes: true})`)
	page.Await(`refreshed > 2 && rewritten === 0 && getSelection().toString().includes("pid")`)
	page.Run(`getSelection().removeAllRanges()`)
	if *pictures != "" {
		page.Await(`refreshed > 25`)
	}
	look(page, "healthy")
	page.Await(`performance.getEntriesByType("resource").every(r => r.name.startsWith(location.origin))`)
}

func TestTheStatusPageInTrouble(t *testing.T) {
	w := newWorld(t)
	w.sinkOnNATS("search", "")
	running := w.start()
	page := testenv.NewPage(t, "http://"+running.http)
	page.Shows("healthy")

	const markup, twoSpaces = "<img src=x onerror=alert(1)>", "two  spaces"
	for name, command := range map[string]string{
		markup:            "'" + w.ns(markup) + "'",
		twoSpaces:         "'" + w.ns(twoSpaces) + "'",
		"right\u202eleft": "$'" + w.ns(`right\342\200\256left`) + "'",
	} {
		w.insert("plain", 1)
		w.rename("plain", name)
		page.Shows("tailrace snapshot " + command)
	}
	page.Await(`document.images.length === 0 && !document.body.innerText.includes("\u202e")`)
	w.output("pause", "--sink", "search")
	w.limitStream(1)
	w.insert("orders", 1)
	for _, text := range []string{"needs attention", "3 gaps are open", "search was paused by", "nats is failing"} {
		page.Shows(text)
	}
	page.Await(`/Last error, \d+ s ago \(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d UTC\).*is full/s.test(document.body.innerText)`)
	look(page, "trouble")

	running.Signal(syscall.SIGSTOP)
	page.Shows("no answer")
	page.Await(`!/streaming|waiting|failing|\d s old/.test(document.body.innerText) &&
		document.querySelector("#lag b").textContent === "unknown"`)
	look(page, "no-answer")
	running.Signal(syscall.SIGCONT)
	page.Shows("needs attention")
	page.Await(`document.querySelector("#lag .line").getAttribute("d").split("M").length > 2 &&
		document.querySelector("#lag .unknown").getAttribute("d") !== ""`)
}

func TestAStandbyDoesNotCallADeadLeaderHealthy(t *testing.T) {
	w := newWorld(t)
	w.keys["checkpoint.lease_ttl"] = "5m"
	leader := w.start()
	standby := w.launch()
	page := testenv.NewPage(t, "http://"+standby.http)
	page.Shows("healthy")
	page.Shows("last reported")
	leader.Kill()
	page.Shows("The leader has not written the checkpoint")
	page.Shows("needs attention")
	if s := w.status(); s.Healthy || s.Leader == nil || !s.Leader.Silent || s.Sinks[0].State == ops.SinkPublishing {
		t.Errorf("got %+v", s)
	}
}
