package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"tailrace/internal/admin"
	"tailrace/internal/ops"
	"tailrace/test/testenv"
)

// instance is a running binary.
type instance struct {
	*testenv.Process
	w *world
	// http is the address of its routes, if it has any.
	http string
}

// spawn starts a command, which the end of the test kills. A test that fails shows the end of the command's output.
func (w *world) spawn(cmd *exec.Cmd) *instance {
	w.Helper()
	process, err := testenv.Start(cmd)
	w.must(err)
	w.Cleanup(func() {
		process.Kill()
		log := process.Log()
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic: ") {
			w.Error("the binary crashed")
		}
		if w.Failed() && log != "" {
			w.Logf("%v wrote:\n%s", cmd.Args[1:], log[max(0, len(log)-5000):])
		}
	})
	return &instance{Process: process, w: w}
}

// serve starts a command that has HTTP routes.
func (w *world) serve(command string, args ...string) *instance {
	w.Helper()
	address := testenv.NewAddress(w)
	i := w.spawn(w.command(append([]string{command, "--http-listen", address}, args...)...))
	i.http = address
	return i
}

// serveReloadable is serve, with a function that reloads another file and waits for the result.
func (w *world) serveReloadable(command string, args ...string) (running *instance, reload func(file, result string)) {
	w.Helper()
	write := func(text string) string {
		return w.write(command+".toml", strings.ReplaceAll(text, "DB.", w.db.Name()+"."))
	}
	running = w.serve(command, append(args, "--config", write(w.file))...)
	running.awaitState(true, "")
	counts := map[string]float64{}
	return running, func(file, result string) {
		w.Helper()
		write(file)
		running.Signal(syscall.SIGHUP)
		counts[result]++
		running.awaitMetric(`tailrace_reloads_total{result="`+result+`"}`, counts[result])
	}
}

// launch starts tailrace run, and waits for nothing.
func (w *world) launch(args ...string) *instance {
	w.Helper()
	return w.serve("run", args...)
}

// start is launch, but returns once the stream is open.
func (w *world) start(args ...string) *instance {
	w.Helper()
	i := w.launch(args...)
	i.awaitState(true, "streaming")
	return i
}

// exits waits for an exit with this status, and for these texts in the output.
func (i *instance) exits(status int, texts ...string) {
	i.w.Helper()
	defer time.AfterFunc(testenv.Patience, i.Kill).Stop()
	if got := i.Wait(); got != status {
		i.w.Fatalf("it exited with status %d, want %d", got, status)
	}
	testenv.Contains(i.w, strings.ReplaceAll(i.Log(), `\"`, `"`), texts...)
}

func (i *instance) stop() {
	i.w.Helper()
	i.Stop()
	i.exits(0)
}

// eventually is testenv.Eventually, but gives up when the instance exits.
func (i *instance) eventually(check func() error) {
	i.w.Helper()
	testenv.Eventually(i.w, func() error {
		exited := !i.Running()
		err := check()
		if err != nil && exited {
			i.w.Fatalf("it exited with status %d, and: %v", i.Wait(), err)
		}
		return err
	})
}

func (i *instance) awaitLog(text string) {
	i.w.Helper()
	i.eventually(func() error {
		if !strings.Contains(i.Log(), text) {
			return fmt.Errorf("%q is not in the log", text)
		}
		return nil
	})
}

// awaitState waits for an answer from /readyz that contains text.
func (i *instance) awaitState(ready bool, text string) {
	i.w.Helper()
	i.eventually(func() error {
		ok, state, err := admin.Probe(i.w.Context(), i.http, admin.ReadyPath)
		if err != nil {
			return err
		}
		if ok != ready || !strings.Contains(state, text) {
			return fmt.Errorf("the state is %q, want %q", state, text)
		}
		return nil
	})
}

// answer is the response to an HTTP request.
type answer struct {
	status      int
	contentType string
	body        string
}

func (i *instance) ask(method, path, token, body string) answer {
	i.w.Helper()
	request, err := http.NewRequestWithContext(i.w.Context(), method, "http://"+i.http+path, strings.NewReader(body))
	i.w.must(err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	i.w.must(err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	i.w.must(err)
	return answer{status: response.StatusCode, contentType: response.Header.Get("Content-Type"), body: string(text)}
}

// request is ask, for a test that wants just the status and the body.
func (i *instance) request(method, path, token, body string) (int, string) {
	i.w.Helper()
	got := i.ask(method, path, token, body)
	return got.status, got.body
}

func (i *instance) awaitStatus(what string, done func(ops.Status) bool) (status ops.Status) {
	i.w.Helper()
	i.eventually(func() error {
		_, body := i.request("GET", "/status", "", "")
		status = ops.Status{}
		i.w.must(json.Unmarshal([]byte(body), &status))
		if !done(status) {
			return fmt.Errorf("%s: the status is %s", what, body)
		}
		return nil
	})
	return status
}

// awaitMetric waits until a series has at least a value, and returns it.
func (i *instance) awaitMetric(series string, least float64) (value float64) {
	i.w.Helper()
	line := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`)
	i.eventually(func() error {
		_, body := i.request("GET", "/metrics", "", "")
		match := line.FindStringSubmatch(body)
		if match == nil {
			return fmt.Errorf("there is no %s", series)
		}
		value, _ = strconv.ParseFloat(match[1], 64)
		if value < least {
			return fmt.Errorf("%s is %g, want %g", series, value, least)
		}
		return nil
	})
	return value
}
