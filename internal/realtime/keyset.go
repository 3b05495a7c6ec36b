package realtime

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// keySet is the keys at a URL.
type keySet struct {
	address string
	keys    keyfunc.Keyfunc
	// stop ends the fetching.
	stop context.CancelFunc
	// lookups lets all the tokens of a new key wait for one fetch, of which there is one a second at most.
	lookups singleflight.Group
}

// fetchKeys returns the keys at a URL, and keeps them fresh until ctx ends.
func fetchKeys(ctx context.Context, address string, log *slog.Logger) (*keySet, error) {
	const timeout = 5 * time.Second
	warn := func(_ context.Context, err error) {
		log.Warn("the keys at realtime.jwks_url cannot be fetched", "cause", conn.Scrub(err.Error()))
	}
	ctx, stop := context.WithCancel(ctx)
	keys, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{address}, keyfunc.Override{
		HTTPTimeout:             timeout,
		RateLimitWaitMax:        timeout + 2*time.Second, // which bounds the fetch too
		RefreshInterval:         15 * time.Minute,
		RefreshUnknownKID:       rate.NewLimiter(rate.Every(time.Second), 1),
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) { return warn },
	})
	if err != nil {
		stop()
		return nil, fault.Fatalf("realtime.jwks_url cannot be used: %v", err).Fixf("correct it")
	}
	return &keySet{address: address, keys: keys, stop: stop}, nil
}

// keysFor returns the keys at an address, or nil if it is empty. A reload must not end every stream because that server
// is away. So it keeps the keys that it has, and takes others only once they have been fetched.
func keysFor(ctx context.Context, address string, inForce *gate, log *slog.Logger) (*keySet, error) {
	if address == "" {
		return nil, nil
	}
	if inForce != nil && inForce.keys != nil && inForce.keys.address == address {
		return inForce.keys, nil
	}
	fetched, err := fetchKeys(ctx, address, log)
	if err != nil || inForce == nil {
		return fetched, err
	}
	if all, _ := fetched.keys.Storage().KeyReadAll(ctx); len(all) == 0 {
		fetched.stop()
		return nil, errors.New("no keys could be fetched from the new realtime.jwks_url")
	}
	return fetched, nil
}

// find is a jwt.Keyfunc.
func (k *keySet) find(t *jwt.Token) (any, error) {
	key, err, _ := k.lookups.Do(
		fmt.Sprintf("%q %q", t.Header["kid"], t.Header["alg"]),
		func() (any, error) { return k.keys.Keyfunc(t) },
	)
	return key, err
}
