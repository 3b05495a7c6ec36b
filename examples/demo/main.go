// Command demo runs MongoDB, Tailrace with its embedded broker, a small shop
// and tailrace tail, and removes them all again.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"tailrace/internal/admin"
	"tailrace/internal/shop"
	"tailrace/test/testenv"
)

func main() {
	log.SetFlags(0)
	binary := flag.String("tailrace", "bin/tailrace", "the tailrace binary")
	duration := flag.Duration("duration", 0, "stop after showing events for this long (default: on Ctrl-C)")
	flag.Parse()
	if err := run(*binary, *duration); err != nil {
		log.Fatal(err)
	}
}

func run(binary string, duration time.Duration) error {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer cancel()
	dir, err := os.MkdirTemp("", "tailrace-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	err = demo{binary: binary, dir: dir}.show(ctx, duration)
	if ctx.Err() != nil {
		return nil // Ctrl-C is the usual way out
	}
	return err
}

type demo struct{ binary, dir string }

func (d demo) show(ctx context.Context, duration time.Duration) error {
	log.Println("Starting MongoDB as a replica set of one.")
	mongo, err := testenv.StartMongo(ctx, filepath.Join(d.dir, "mongo"), testenv.MongoOptions{})
	if err != nil {
		return err
	}
	defer mongo.Close()

	nats, errNATS := testenv.FreeAddress()
	http, errHTTP := testenv.FreeAddress()
	if err := errors.Join(errNATS, errHTTP); err != nil {
		return err
	}
	bridge, err := d.tailrace("run", "--embedded", "--mongo-uri", mongo.URI, "--watch", "shop.*",
		"--embedded-listen", nats, "--http-listen", http)
	if err != nil {
		return err
	}
	defer bridge.Stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() { cancel(fmt.Errorf("tailrace run exited with status %d", bridge.Wait())) }()
	if testenv.Until(ctx, func() error { return ready(ctx, http) }) != nil {
		return context.Cause(ctx)
	}

	log.Printf("\nMongoDB is at %s and NATS at nats://%s.\nThe shop is open. Ctrl-C closes it and cleans up.\n"+
		"No rule hides its customers' made-up details, so Tailrace will warn of those fields.\n\n", mongo.URI, nats)
	tail, err := d.tailrace("tail", "--from-start", "--nats-url", nats)
	if err != nil {
		return err
	}
	defer tail.Stop()
	go func() {
		tail.Wait()
		cancel(nil)
	}()
	if duration > 0 {
		defer time.AfterFunc(duration, func() { cancel(nil) }).Stop()
	}
	err = shop.Trade(ctx, mongo.Client.Database("shop"), 300*time.Millisecond)
	if cause := context.Cause(ctx); err == nil && !errors.Is(cause, context.Canceled) {
		return cause
	}
	return err
}

// tailrace runs the binary apart from any configuration that the user has.
func (d demo) tailrace(args ...string) (*testenv.Process, error) {
	binary, err := filepath.Abs(d.binary)
	if err != nil {
		return nil, err
	}
	cmd := testenv.Command(binary, args...)
	cmd.Dir = d.dir
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = []string{"TERM=" + os.Getenv("TERM"), "NO_COLOR=" + os.Getenv("NO_COLOR")}
	return testenv.Start(cmd)
}

func ready(ctx context.Context, address string) error {
	ok, state, err := admin.Probe(ctx, address, admin.ReadyPath)
	if err == nil && !ok {
		return errors.New(state)
	}
	return err
}
