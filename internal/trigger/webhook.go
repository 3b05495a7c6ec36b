package trigger

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"golang.org/x/time/rate"

	"tailrace/internal/conn"
	"tailrace/internal/event"
)

// CheckSecret says what is wrong with a signing secret, without quoting it.
func CheckSecret(secret conn.Secret) error {
	const shortest = 32 // the base64 of 24 bytes
	_, err := standardwebhooks.NewWebhook(string(secret))
	if err != nil || len(strings.TrimPrefix(string(secret), "whsec_")) < shortest {
		return errors.New(`want whsec_ and 24 bytes or more in base64; ` +
			`make one with: echo "whsec_$(openssl rand -base64 32)"`)
	}
	return nil
}

var headerName = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)

// CheckHeader refuses one that cannot be sent, or that the request has a use for. It never quotes the value.
func CheckHeader(name, value string) error {
	lower := strings.ToLower(name)
	taken := []string{"content-type", "content-length", "host", "connection", "transfer-encoding", "idempotency-key"}
	switch {
	case !headerName.MatchString(name):
		return fmt.Errorf("%q cannot be the name of a header", name)
	case slices.Contains(taken, lower), strings.HasPrefix(lower, "webhook-"), strings.HasPrefix(lower, "tailrace-"):
		return fmt.Errorf("%s is set by Tailrace", name)
	case strings.ContainsFunc(value, unicode.IsControl):
		return fmt.Errorf("the value of %s has a line break or another control character", name)
	}
	return nil
}

// webhook makes one trigger's calls.
type webhook struct {
	trigger string
	url     conn.Secret
	timeout time.Duration
	signers []*standardwebhooks.Webhook
	headers map[string]string
	// pace holds the calls to the trigger's rate.
	pace *rate.Limiter
	// transport is used without a client, and so follows no redirect.
	transport *http.Transport
}

func newWebhook(t Trigger) webhook {
	w := webhook{trigger: t.Name, url: t.URL, timeout: t.Timeout, headers: t.Headers}
	w.pace = rate.NewLimiter(cmp.Or(rate.Limit(t.Rate), rate.Inf), 1)
	for _, secret := range t.Secrets {
		signer, _ := standardwebhooks.NewWebhook(string(secret)) // it has passed CheckSecret
		w.signers = append(w.signers, signer)
	}
	w.transport = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		TLSClientConfig:        &tls.Config{MinVersion: tls.VersionTLS12},
		ForceAttemptHTTP2:      true,
		MaxIdleConnsPerHost:    t.Concurrency,
		IdleConnTimeout:        time.Minute,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 64 << 10,
	}
	return w
}

// errGone is the answer by which Standard Webhooks has a receiver ask for no more calls.
var errGone = errors.New("the webhook answered 410")

// call makes one attempt, and returns how long the receiver asks to be left alone.
func (w webhook) call(ctx context.Context, j job) (retryAfter time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	request, err := w.request(ctx, j)
	if err != nil {
		return 0, err
	}
	response, err := w.transport.RoundTrip(request)
	if errors.Is(err, context.DeadlineExceeded) {
		return 0, fmt.Errorf("the webhook did not answer within %s", w.timeout)
	}
	if err != nil {
		return 0, fmt.Errorf("the webhook cannot be reached: %w", err)
	}
	defer response.Body.Close()
	// The body is read only so that the connection can be used again.
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, 64<<10))
	if response.StatusCode == http.StatusGone {
		return 0, errGone
	}
	switch response.StatusCode / 100 {
	case 2:
		return 0, nil
	case 3:
		return 0, fmt.Errorf("the webhook answered %d, and redirects are not followed", response.StatusCode)
	}
	retryAfter = parseRetryAfter(response.Header.Get("Retry-After"))
	return retryAfter, fmt.Errorf("the webhook answered %d", response.StatusCode)
}

func (w webhook) request(ctx context.Context, j job) (*http.Request, error) {
	now := time.Now()
	body := w.body(j, now)
	var signatures []string
	var errSign error
	for _, signer := range w.signers {
		signature, err := signer.Sign(j.id, now, body)
		signatures = append(signatures, signature)
		errSign = cmp.Or(errSign, err)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, string(w.url), bytes.NewReader(body))
	if errSign != nil || err != nil {
		return nil, errors.New("the request cannot be made") // the cause would quote the URL
	}
	request.Header = http.Header{
		"Content-Type":      {"application/json"},
		"User-Agent":        {"tailrace"},
		"Tailrace-Depth":    {strconv.Itoa(j.depth)},
		"Webhook-Id":        {j.id},
		"Webhook-Timestamp": {strconv.FormatInt(now.Unix(), 10)},
		"Webhook-Signature": {strings.Join(signatures, " ")},
		// With this, the transport tries again at once if an idle connection turns out to be closed.
		"Idempotency-Key": {j.id},
	}
	if user := request.URL.User; user != nil {
		password, _ := user.Password()
		request.SetBasicAuth(user.Username(), password)
	}
	for name, value := range w.headers {
		request.Header.Set(name, value)
	}
	return request, nil
}

// body wraps the event's JSON as it is. None of the other values needs an escape.
func (w webhook) body(j job, now time.Time) []byte {
	op := j.message.Op
	body := make([]byte, 0, 256+len(j.change.JSON))
	body = fmt.Appendf(body, `{"id":%q,"trigger":%q,"type":%q,"timestamp":%q,`,
		j.id, w.trigger, op, j.message.Time().Format(time.RFC3339))
	body = fmt.Appendf(body, `"order":%q,"overtaken":%t,`, j.message.SortKey(), j.overtaken)
	body = fmt.Appendf(body, `"snapshot":%t,"depth":%d,"stamp":%q,"data":`,
		op == event.Snapshot, j.depth, chainToken(j, now))
	body = append(body, j.change.JSON...)
	return append(body, '}')
}

func parseRetryAfter(value string) time.Duration {
	const longest = time.Hour
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, longest)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(time.Until(at), longest)
	}
	return 0
}
