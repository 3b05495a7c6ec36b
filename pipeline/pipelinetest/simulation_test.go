package pipelinetest_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
)

var (
	onlySeed    = flag.Uint64("simulate.seed", 0, "run only this seed, and print all that happens")
	runFor      = flag.Duration("simulate.for", 0, "run new seeds for this long, in place of the fixed ones")
	leastFaults = flag.Int("simulate.faults", 0, "run new seeds for this many faults, in place of the fixed ones")
	fixedSeeds  = flag.Uint64("simulate.seeds", 100, "the number of fixed seeds")
)

const stepsPerSeed = 40

// TestSimulation runs the pipeline through random writes, faults and changes of configuration. The model checks
// every promise each time the pipeline has settled.
func TestSimulation(t *testing.T) {
	seed, last := uint64(1), *fixedSeeds
	if *onlySeed != 0 {
		seed, last = *onlySeed, *onlySeed
	} else if *runFor != 0 || *leastFaults != 0 {
		seed, last = uint64(rand.Uint32()), 0
	}
	first := seed
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("to replay: go test ./pipeline/pipelinetest -run 'TestSimulation$' -simulate.seed %d", seed)
		}
	})
	faults := 0
	for started := time.Now(); seed <= last || time.Since(started) < *runFor || faults < *leastFaults; seed++ {
		simulate(t, seed, func(w *world) { faults += randomRun(w) })
		if t.Failed() {
			return
		}
	}
	t.Logf("the seeds %d to %d passed, with %d faults", first, seed-1, faults)
}

// simulate runs a script on a clock that moves only when every goroutine waits. The seed decides the script, each
// call's delay and the random ids, and one thread keeps goroutines that wake together in a steady order.
func simulate(t *testing.T, seed uint64, script func(*world)) {
	t.Helper()
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, seed)
		defer w.close()
		script(w)
	})
}

// randomRun returns how many of its steps were faults.
func randomRun(w *world) (faults int) {
	w.randomSetUp()
	w.start()
	w.settle()
	for i := range stepsPerSeed {
		// Each step has its own numbers, so that what one draws cannot change the next.
		w.random = rand.New(rand.NewPCG(w.seed, uint64(i+1)))
		step := pickStep(w.random)
		w.note(fmt.Sprintf("step %d: %s", i+1, step.name))
		step.do(w)
		w.wait()
		if step.isFault() {
			faults++
		}
	}
	w.settle()
	w.repairGaps()
	return faults
}
