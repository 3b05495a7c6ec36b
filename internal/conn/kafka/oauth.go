package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// credentialsTimeout leaves a dial the time to say that it was the credentials that did not come.
const credentialsTimeout = Timeout / 2

// TokenIssuer gets tokens by OAuth's client credentials grant. All the clients of a process share one, and its token.
type TokenIssuer struct {
	URL          string
	ClientID     string
	ClientSecret conn.Secret
	// SecretFile is where ClientSecret came from. It is read again for each token.
	SecretFile string
	Scopes     []string

	mu      sync.Mutex
	current conn.Secret
	renewAt time.Time
}

// token returns one that has at least half of its life left, as Kafka ends a session when its token expires. One whose
// life is not known is used once.
func (i *TokenIssuer) token(ctx context.Context, section string) (string, error) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if time.Now().Before(i.renewAt) {
		return string(i.current), nil
	}
	ctx, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	grant := clientcredentials.Config{
		TokenURL:     i.URL,
		ClientID:     i.ClientID,
		ClientSecret: string(i.ClientSecret.Renewed(i.SecretFile)),
		Scopes:       i.Scopes,
	}
	token, err := grant.Token(ctx)
	if err != nil {
		return "", explainGrant(err, section)
	}
	i.current = conn.Secret(token.AccessToken)
	if !token.Expiry.IsZero() {
		i.renewAt = time.Now().Add(time.Until(token.Expiry) / 2)
	}
	return token.AccessToken, nil
}

// grantRefusals is the codes of RFC 6749, section 5.2.
var grantRefusals = []string{
	"invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "unsupported_grant_type",
	"invalid_scope",
}

// explainGrant leaves out the reply's body, which could repeat the request.
func explainGrant(err error, section string) error {
	issuer := "the issuer at " + section + ".sasl.token_url"
	if failed, ok := errors.AsType[*url.Error](err); ok {
		if untrusted, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return fault.Fatalf("the certificate of %s is not trusted: %v", issuer, untrusted.Err).
				Fixf("correct the address, or name a file with its authority in the variable SSL_CERT_FILE")
		}
		return credentialsError(fmt.Sprintf("%s cannot be reached: %v", issuer, failed.Err))
	}
	reply, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return credentialsError(issuer + " sent a reply without a token")
	}
	status := reply.Response.StatusCode
	refusal := fmt.Sprintf("status %d", status)
	refused := status == http.StatusUnauthorized
	if slices.Contains(grantRefusals, reply.ErrorCode) && status < http.StatusInternalServerError {
		refusal = reply.ErrorCode
		refused = true
	}
	if refused {
		return fault.Fatalf("%s refused the client: %s", issuer, refusal).
			Fixf("correct client_id, client_secret or scopes in [%s.sasl]", section)
	}
	return credentialsError(issuer + " answered with " + refusal)
}
