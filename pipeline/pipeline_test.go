package pipeline

import (
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"tailrace/internal/fault"
)

func TestEveryRefusalOfARotatedCredentialIsTriedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rotated := true
		p := Pipeline{opts: Options{Log: slog.New(slog.DiscardHandler)}}
		p.opts.ReloadCredentials = func() bool { return rotated }
		refusal := fault.Fatalf("wrong password").Fixf("correct it")
		ofTheCursor := p.isFinal(refusal)
		rotated = false
		if ofTheCheckpoint := p.isFinal(refusal); ofTheCursor || ofTheCheckpoint {
			t.Error("a refusal of the old password is final")
		}
		time.Sleep(time.Minute)
		if !p.isFinal(refusal) {
			t.Error("a refusal of the new password is not final")
		}
	})
}
