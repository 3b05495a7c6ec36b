// Package pipelinetest has a MongoDB, a broker and a checkpoint store in memory, with faults on request. They pass
// the conformance suites of the real ones. The package's tests run the real pipeline on them, in a seeded simulation.
package pipelinetest

import (
	"cmp"
	"context"
	"errors"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"tailrace/internal/fault"
	"tailrace/internal/retry"
)

// Call is a kind of request to a server.
type Call string

// The calls.
const (
	CallInspect Call = "inspect"
	CallGetMore Call = "get more"
	CallLookup  Call = "lookup"
	CallPage    Call = "page"
	CallLoad    Call = "load"
	CallSave    Call = "save"
	CallOpen    Call = "open"
	CallPrepare Call = "prepare"
	CallPublish Call = "publish"
	CallCheck   Call = "check"
)

// Trap is a fault that waits for a call, so that it strikes at an exact point of the protocol.
type Trap struct {
	Call Call
	// Skip is how many such calls pass first.
	Skip int
	// After springs the trap once the server has acted, before the caller hears of it.
	After bool
	// Spring makes the fault. If it returns an error, the call fails with that.
	Spring func() error
}

// Server is what the three servers have in common: each can be away for a while.
type Server struct {
	// Name tells brokers apart.
	Name      string
	awayUntil atomic.Int64
	trouble   atomic.Pointer[trouble]
}

// trouble is how a server that is not away answers for a while.
type trouble struct {
	until time.Time
	delay time.Duration
	err   error
}

// Slow makes every call take longer by delay, for d from now.
func (s *Server) Slow(delay, d time.Duration) {
	s.trouble.Store(&trouble{until: time.Now().Add(d), delay: delay})
}

// Hang makes every call time out, for d from now.
func (s *Server) Hang(d time.Duration) {
	s.trouble.Store(&trouble{until: time.Now().Add(d), delay: 10 * time.Second, err: errAway})
}

// Refuse makes every call fail with an error that needs a person, for d from now.
func (s *Server) Refuse(d time.Duration) {
	refusal := fault.Fatalf("%s refuses the user", s.Name).Fixf("grant it")
	s.trouble.Store(&trouble{until: time.Now().Add(d), err: refusal})
}

// Heal ends every kind of trouble.
func (s *Server) Heal() {
	s.Outage(0)
	s.trouble.Store(nil)
}

// Outage makes every call fail for d from now. Zero ends an outage.
func (s *Server) Outage(d time.Duration) { s.awayUntil.Store(time.Now().Add(d).UnixNano()) }

func (s *Server) away() bool { return time.Now().UnixNano() < s.awayUntil.Load() }

var (
	errAway   = errors.New("the server is away")
	errKilled = errors.New("the process was killed")
)

// Link is one process's connection to all servers. A process touches the world through nothing else, so cutting its
// link is a kill, and holding up its link is a pause. A nil Link has no delays and no faults.
type Link struct {
	// Steady leaves out the occasional slow call. It is set before the first.
	Steady bool
	seed   uint64

	mu          sync.Mutex
	randoms     map[string]*rand.Rand
	traps       []Trap
	killed      bool
	pausedUntil time.Time
}

// NewLink returns a link whose delays follow from a seed.
func NewLink(seed uint64) *Link { return &Link{seed: seed, randoms: map[string]*rand.Rand{}} }

// Kill makes every call fail from now on, before it has any effect.
func (l *Link) Kill() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.killed = true
}

// Killed reports whether Kill was called.
func (l *Link) Killed() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.killed
}

// Pause holds every request and reply for d. A request that was held still reaches its server afterwards.
func (l *Link) Pause(d time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pausedUntil = time.Now().Add(d)
}

// Set adds a trap, which springs once.
func (l *Link) Set(trap Trap) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.traps = append(l.traps, trap)
}

// Heal removes the traps and ends a pause.
func (l *Link) Heal() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.traps = nil
	l.pausedUntil = time.Time{}
}

// call runs effect as a server would. A request that was sent is carried out even if ctx ends meanwhile.
func (l *Link) call(ctx context.Context, server *Server, call Call, effect func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := l.travel(server, call, false); err != nil {
		return err
	}
	if server.away() {
		return errAway
	}
	if t := server.trouble.Load(); t != nil && time.Now().Before(t.until) {
		if !retry.Sleep(ctx, t.delay) || t.err != nil {
			return cmp.Or(ctx.Err(), t.err)
		}
		if err := l.travel(server, call, false); err != nil {
			return err
		}
	}
	err := effect()
	if lost := l.travel(server, call, true); lost != nil {
		return lost
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return err
}

// travel carries a request, or a reply. Each takes a number of nanoseconds of its own, so that the clock, and not the
// Go scheduler, decides which of two goroutines goes first.
func (l *Link) travel(server *Server, call Call, isReply bool) error {
	if l == nil {
		return nil
	}
	purpose := server.Name + string(call)
	longest := 3 * time.Millisecond
	if l.intN(purpose+" is slow", 40) == 0 && !l.Steady {
		longest = 600 * time.Millisecond
	}
	time.Sleep(time.Duration(1 + l.intN(purpose, int(longest))))
	var err error
	if spring := l.takeTrap(call, isReply); spring != nil {
		err = spring()
	}
	for l.paused() {
		time.Sleep(100 * time.Millisecond)
	}
	if l.Killed() {
		return errKilled
	}
	return err
}

func (l *Link) paused() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.killed && time.Now().Before(l.pausedUntil)
}

func (l *Link) takeTrap(call Call, after bool) func() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	at := slices.IndexFunc(l.traps, func(t Trap) bool { return t.Call == call && t.After == after })
	if at < 0 {
		return nil
	}
	if l.traps[at].Skip > 0 {
		l.traps[at].Skip--
		return nil
	}
	spring := l.traps[at].Spring
	l.traps = slices.Delete(l.traps, at, at+1)
	return spring
}

// intN returns a number below n. Each purpose has its own sequence, so that one more draw for one purpose does not
// change what the others get. Without a link it is the greatest number.
func (l *Link) intN(purpose string, n int) int {
	if l == nil {
		return n - 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.randoms[purpose] == nil {
		digest := fnv.New64a()
		digest.Write([]byte(purpose))
		l.randoms[purpose] = rand.New(rand.NewPCG(l.seed, digest.Sum64()))
	}
	return l.randoms[purpose].IntN(n)
}
