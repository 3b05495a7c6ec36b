package realtime

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"tailrace/internal/conn"
)

// keySet is the keys at a URL.
type keySet struct {
	keys keyfunc.Keyfunc
	// lookups lets all the tokens of a new key wait for one fetch, of which there is one a second at most.
	lookups singleflight.Group
}

// fetchKeys returns the keys at a URL, and keeps them fresh until ctx ends.
func fetchKeys(ctx context.Context, address string, log *slog.Logger) (*keySet, error) {
	const timeout = 5 * time.Second
	warn := func(_ context.Context, err error) {
		log.Warn("the keys at realtime.jwks_url cannot be fetched", "cause", conn.Scrub(err.Error()))
	}
	keys, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{address}, keyfunc.Override{
		HTTPTimeout:             timeout,
		RateLimitWaitMax:        timeout + 2*time.Second, // which bounds the fetch too
		RefreshInterval:         15 * time.Minute,
		RefreshUnknownKID:       rate.NewLimiter(rate.Every(time.Second), 1),
		RefreshErrorHandlerFunc: func(string) func(context.Context, error) { return warn },
	})
	return &keySet{keys: keys}, err
}

// find is a jwt.Keyfunc.
func (k *keySet) find(t *jwt.Token) (any, error) {
	key, err, _ := k.lookups.Do(
		fmt.Sprintf("%q %q", t.Header["kid"], t.Header["alg"]),
		func() (any, error) { return k.keys.Keyfunc(t) },
	)
	return key, err
}
