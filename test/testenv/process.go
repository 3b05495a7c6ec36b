package testenv

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Process is a child process whose output is kept.
type Process struct {
	cmd    *exec.Cmd
	log    lockedBuffer
	exited chan struct{}
}

// Command returns a command for Start.
func Command(path string, args ...string) *exec.Cmd {
	return exec.CommandContext(context.Background(), path, args...)
}

// Start runs cmd in a process group of its own, so that Ctrl-C leaves the order
// of shutdown to the caller. Output that cmd does not direct goes to Log.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.log
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.log
	}
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, childAttributes())
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // Wait reports the status
		close(p.exited)
	}()
	return p, nil
}

// Log returns the output so far.
func (p *Process) Log() string { return p.log.String() }

// Signal sends sig, unless the process has exited.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Exited is closed when the process has ended.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Running reports whether the process has not ended yet.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Wait returns the exit status, which is -1 after a fatal signal.
func (p *Process) Wait() int {
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process with SIGKILL.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	p.Wait()
}

// Stop ends the process with SIGTERM, and returns its exit status.
func (p *Process) Stop() int {
	p.Signal(syscall.SIGTERM)
	defer time.AfterFunc(startTimeout, p.Kill).Stop()
	return p.Wait()
}

// CPU waits for the process to end, and returns the processor time it used.
func (p *Process) CPU() time.Duration {
	p.Wait()
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// CPUSoFar returns the processor time of a running process, or 0 outside Linux.
func (p *Process) CPUSoFar() (total time.Duration) {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(p.cmd.Process.Pid) + "/stat")
	const userTime, tick = 11, 10 * time.Millisecond // counted from after the name; system time follows
	if fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]); len(fields) > userTime+1 {
		for _, field := range fields[userTime : userTime+2] {
			ticks, _ := strconv.Atoi(string(field))
			total += time.Duration(ticks) * tick
		}
	}
	return total
}

var peakLine = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// PeakMemory returns the most resident memory so far, in bytes. Outside Linux
// it returns the present resident memory.
func (p *Process) PeakMemory() (int64, error) {
	pid := strconv.Itoa(p.cmd.Process.Pid)
	var kib string
	status, err := os.ReadFile("/proc/" + pid + "/status")
	if match := peakLine.FindSubmatch(status); match != nil {
		kib = string(match[1])
	} else {
		kib, err = output(Command("ps", "-o", "rss=", "-p", pid))
	}
	if err != nil {
		return 0, err
	}
	n, _ := strconv.ParseInt(kib, 10, 64)
	return n << 10, err
}

// await retries ready until it succeeds. If the process exits first or takes
// too long, it is killed, and the error ends with its output.
func (p *Process) await(ctx context.Context, ready func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	go func() {
		select {
		case <-p.exited:
			cancel()
		case <-ctx.Done():
		}
	}()
	if err := Until(ctx, func() error { return ready(ctx) }); err != nil {
		p.Kill()
		log := p.Log()
		return fmt.Errorf("%s did not start: %w\n%s", p.cmd.Path, err, log[max(0, len(log)-4000):])
	}
	return nil
}

type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
