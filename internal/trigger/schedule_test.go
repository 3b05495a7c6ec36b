package trigger

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"tailrace/internal/queue"
)

// heldClaim is one that only says whether it is held.
type heldClaim struct {
	queue.Claim
	held context.Context
}

func (c heldClaim) Held() context.Context { return c.held }

// rehearsal runs a schedule's attempts. Those of the tickets whose id starts with "bad" take 15 seconds and fail.
type rehearsal struct {
	*schedule
	mu     sync.Mutex
	mended bool
	done   []string
	// reread counts the attempts whose messages were not kept.
	reread int
}

func rehearse(t *testing.T, trigger Trigger) *rehearsal {
	r := &rehearsal{}
	var attempts sync.WaitGroup
	r.schedule = newSchedule(trigger, func(held *ticket, kept *job) {
		attempts.Go(func() {
			r.mu.Lock()
			fails := strings.HasPrefix(held.id, "bad") && !r.mended
			if !fails {
				r.done = append(r.done, held.id)
			}
			if kept == nil {
				r.reread++
			}
			r.mu.Unlock()
			if !fails {
				r.endCall(held)
				r.remove(held)
				return
			}
			time.Sleep(15 * time.Second)
			r.endCall(held)
			r.retryIn(held, time.Second)
		})
	})
	t.Cleanup(func() {
		r.stop()
		attempts.Wait()
	})
	return r
}

func (r *rehearsal) give(held context.Context, id, lane string) *ticket {
	return r.add(&ticket{id: id, lane: lane, claim: heldClaim{held: held}, job: &job{}, size: 100 << 10})
}

func (r *rehearsal) settled() []string {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.done)
}

func (r *rehearsal) mend() {
	r.mu.Lock()
	r.mended = true
	r.mu.Unlock()
	time.Sleep(time.Minute)
}

func TestJobsThatFailSlowlyKeepNoNewOneWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rehearse(t, Trigger{Concurrency: 16})
		const failing = 2 * Window
		for i := range failing {
			r.give(t.Context(), fmt.Sprint("bad", i), "")
		}
		time.Sleep(time.Minute)
		asked := time.Now()
		r.give(t.Context(), "good", "")
		if done := r.settled(); len(done) != 1 || time.Since(asked) > 0 {
			t.Errorf("after %s, these are done: %q", time.Since(asked), done)
		}
		r.schedule.mu.Lock()
		if r.bytesAside > windowBytes {
			t.Errorf("%d bytes are kept", r.bytesAside)
		}
		r.schedule.mu.Unlock()
		r.mend()
		if done := r.settled(); len(done) != failing+1 || r.reread == 0 || r.aside() != 0 || r.bytesAside != 0 {
			t.Errorf("%d are done, and %d were read again", len(done), r.reread)
		}
	})
}

func TestJobsBehindAFailingOneWaitInOrderAndHoldNoPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rehearse(t, Trigger{Concurrency: 1})
		want := []string{"other", "bad"}
		r.give(t.Context(), "bad", "one")
		for i := range 2 * Window {
			want = append(want, strconv.Itoa(i))
			r.give(t.Context(), strconv.Itoa(i), "one")
		}
		r.give(t.Context(), "other", "another")
		time.Sleep(time.Minute)
		r.mend()
		if got := r.settled(); !slices.Equal(got, want) {
			t.Errorf("got %.10q", got)
		}
	})
}

func TestAJobThatIsLostFreesItsDocument(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rehearse(t, Trigger{Concurrency: 2})
		held, lose := context.WithCancel(t.Context())
		r.give(held, "bad", "one")
		r.give(held, "lost too", "one")
		time.Sleep(15500 * time.Millisecond)
		lose()
		synctest.Wait()
		r.give(t.Context(), "delivered anew", "one")
		if got := r.settled(); got[len(got)-1] != "delivered anew" {
			t.Errorf("got %q", got)
		}
	})
}

func TestTheOldestJobsArePastTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := rehearse(t, Trigger{Concurrency: 1, MaxBacklog: 3})
		var skipped []string
		for _, id := range []string{"bad", "1", "2", "3", "4"} {
			if old := r.give(t.Context(), id, ""); old != nil {
				skipped = append(skipped, old.id)
			}
		}
		synctest.Wait()
		r.mend()
		if got := fmt.Sprint(skipped, r.settled()); got != "[1 2] [3 4 bad]" {
			t.Errorf("skipped and done: %s", got)
		}
	})
}
