//go:build breakages

package pipelinetest_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"tailrace/test/testenv"
)

// breakage is a deliberate bug: in a file of the pipeline, right is replaced with wrong.
type breakage struct {
	name         string
	file         string
	right, wrong string
}

var unredactedRows = breakage{
	name:  "rows are not redacted",
	file:  "transform/synthesize.go",
	right: "c.redact(&result.Change, &s.redacted)",
	wrong: "nil",
}

var breakages = []breakage{
	{
		name:  "a cursor hands over to the next without the last events of its slice",
		file:  "readahead/readahead.go",
		right: "Events: batch.Events[:join],",
		wrong: "Events: batch.Events[:join/2],",
	},
	{
		name:  "the checkpoint follows the reader, not the acknowledgements",
		file:  "output/queue.go",
		right: "if len(q.units) == 0 {\n\t\tq.state",
		wrong: "if true {\n\t\tq.state",
	},
	{
		name:  "a sink resumes from the checkpoint, and its tail is ignored",
		file:  "recovery/resume.go",
		right: "state.Position = event.Later(state.Position, stamped)",
		wrong: "",
	},
	{
		name:  "a sink gets what another sink's replay brings",
		file:  "sequencer.go",
		right: "if out.Holds(change.Position) {",
		wrong: "if false {",
	},
	unredactedRows,
	{
		name:  "lost history is skipped without a gap",
		file:  "recovery/loss.go",
		right: "return d.addGap(gap, to)",
		wrong: "return func(checkpoint.Gap) error { return nil }(gap)",
	},
	{
		name:  "the row of a document that has changed since it was read is published",
		file:  "snapshot/changelog.go",
		right: "return max(l.all, l.documents[document]) > at",
		wrong: "return l.all > at",
	},
	{
		name:  "the row of a document that has changed since it was read is left out",
		file:  "snapshot/copy.go",
		right: "c.owed = append(c.owed, query.Row{Key: slices.Clone(rows[i].Key)})",
		wrong: "_ = slices.Clone(rows[i].Key)",
	},
	{
		name:  "a helper writes over the fields of its earlier changes",
		file:  "transform/part.go",
		right: "into.keep(&kept.Change)",
		wrong: "",
	},
	{
		name:  "a snapshot's cursor is stored before its rows are acknowledged",
		file:  "output/queue.go",
		right: "len(q.pages) > 0 && q.state.Position.Compare(q.pages[0].lastRow) >= 0",
		wrong: "len(q.pages) > 0",
	},
	{
		name:  "a sink that has left its cursor in the middle of a copy is taken to have the rest",
		file:  "snapshot/job.go",
		right: "if !r.ClaimSnapshot(job.ID, members) {\n\t\t\treturn nil",
		wrong: "if r.Snapshot(job.ID) == nil {\n\t\t\treturn nil",
	},
	{
		name:  "a stored marker is published again whatever the tail says",
		file:  "recovery/plan.go",
		right: "if m.Sink != s.Name || delivered {",
		wrong: "if m.Sink != s.Name || delivered && false {",
	},
	{
		name:  "a sink's own rules are not applied",
		file:  "output/add.go",
		right: "if c.redactor == nil ||",
		wrong: "if true ||",
	},
	{
		name:  "a document that moves takes its pre-image along",
		file:  "output/router.go",
		right: "change = new(route.Arrival(*change))",
		wrong: "",
	},
	{
		name:  "what a sink has of a transaction is not counted after a crash",
		file:  "output/transactions.go",
		right: "if o.isCounted(change) {\n\t\tt :=",
		wrong: "if false {\n\t\tt :=",
	},
	{
		name:  "the end of a transaction is published again whatever the tail says",
		file:  "output/transactions.go",
		right: " || o.Holds(at)",
		wrong: "",
	},
	{
		name:  "a sweep removes a key that has had a message since the table was read",
		file:  "snapshot/sweeper.go",
		right: "if w.watch.MayHaveChanged(*stale) {",
		wrong: "if false {",
	},
	{
		name:  "a drop leaves a table as it is",
		file:  "tables.go",
		right: "case out.TableOf(ns) == nil:",
		wrong: "case true:",
	},
}

var replayCommand = regexp.MustCompile(`-simulate\.seed (\d+)`)

// TestBreakages compiles the simulation with each bug in turn. Its fixed seeds must find a broken promise.
func TestBreakages(t *testing.T) {
	for _, b := range breakages {
		t.Run(b.name, func(t *testing.T) {
			// The rarest shows in about one seed of a hundred, and any change to the simulation deals them anew.
			failure, seed := firstFailure(t, compileWith(t, b), "-simulate.seeds", "1000")
			named := func(promise string) bool { return strings.Contains(failure, promise) }
			if !slices.ContainsFunc([]string{nothingLost, nothingTwice, secretStaysIn, endsUpRight}, named) {
				t.Fatalf("the seed %s fails for another reason: %s", seed, failure)
			}
			t.Logf("seed %s: %s", seed, failure)
		})
	}
	t.Run("the printed seed replays the failure", func(t *testing.T) {
		binary := compileWith(t, unredactedRows)
		failure, seed := firstFailure(t, binary)
		if again, _ := firstFailure(t, binary, "-simulate.seed", seed); again != failure {
			t.Fatalf("the seed %s failed with\n%s\nand its replay with\n%s", seed, failure, again)
		}
	})
}

// compileWith leaves the source as it is, and has the compiler read a changed copy of one file.
func compileWith(t *testing.T, b breakage) (binary string) {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", b.file))
	testenv.Must(t, err)
	source, err := os.ReadFile(path)
	testenv.Must(t, err)
	if n := strings.Count(string(source), b.right); n != 1 {
		t.Fatalf("%s has %q %d times; bring the breakage up to date", b.file, b.right, n)
	}
	dir := t.TempDir()
	broken := filepath.Join(dir, "broken.go")
	testenv.Must(t, os.WriteFile(broken, []byte(strings.Replace(string(source), b.right, b.wrong, 1)), 0o600))
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{path: broken}})
	testenv.Must(t, err)
	overlayFile := filepath.Join(dir, "overlay.json")
	testenv.Must(t, os.WriteFile(overlayFile, overlay, 0o600))

	binary = filepath.Join(dir, "simulation.test")
	compile := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", overlayFile, "-o", binary)
	if out, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return binary
}

// firstFailure runs the simulation, and returns the first line of its complaint with the seed.
func firstFailure(t *testing.T, binary string, args ...string) (failure, seed string) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), binary, append(args, "-test.run", "TestSimulation$")...).Output()
	replay := replayCommand.FindSubmatch(out)
	if err == nil || replay == nil {
		t.Fatalf("the simulation did not catch it (%v):\n%.2000s", err, out)
	}
	return strings.TrimSpace(strings.Split(string(out), "\n")[1]), string(replay[1])
}
