package kafka

import (
	"context"
	"os"
	"strings"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/aws"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"tailrace/internal/conn"
)

// The mechanisms that take no user or password.
const (
	OAuthBearer = "OAUTHBEARER"
	AWSMSKIAM   = "AWS_MSK_IAM"
)

// SASL is how to log in to Kafka.
type SASL struct {
	Mechanism string
	User      string
	Password  conn.Secret
	// PasswordFile is where Password came from. It is read again for each client.
	PasswordFile string

	// OAUTHBEARER takes its token from Issuer, or if that is nil from TokenFile. The file is read for each login, as
	// something else renews it.
	Issuer     *TokenIssuer
	TokenFile  string
	Extensions map[string]string

	// AWS is for AWS_MSK_IAM.
	AWS *AWSCredentials
}

// credentialsError is a passing failure to get what a login needs. Kafka has had no part in it.
type credentialsError string

func (e credentialsError) Error() string { return string(e) }

// login is one client's use of a SASL.
type login struct {
	SASL
	section string
	// sent is the last secret that went to a broker as it is.
	sent atomic.Pointer[string]
}

func (l *login) mechanism() sasl.Mechanism {
	password := string(l.Password.Renewed(l.PasswordFile))
	switch l.Mechanism {
	case "PLAIN":
		l.sent.Store(&password)
		return plain.Auth{User: l.User, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: l.User, Pass: password}.AsSha256Mechanism()
	case "SCRAM-SHA-512":
		return scram.Auth{User: l.User, Pass: password}.AsSha512Mechanism()
	case AWSMSKIAM:
		return aws.ManagedStreamingIAM(func(ctx context.Context) (aws.Auth, error) {
			auth, err := l.AWS.retrieve(ctx)
			l.sent.Store(&auth.SessionToken)
			return auth, err
		})
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		token, err := l.token(ctx)
		l.sent.Store(&token)
		return oauth.Auth{Token: token, Extensions: l.Extensions}, err
	})
}

func (l *login) token(ctx context.Context) (string, error) {
	if l.Issuer != nil {
		return l.Issuer.token(ctx, l.section)
	}
	token, err := os.ReadFile(l.TokenFile)
	if err != nil {
		return "", credentialsError(l.section + ".sasl.token_file cannot be read")
	}
	return strings.TrimSpace(string(token)), nil
}

// hide takes the secret out of what a broker has said, in case it repeats it.
func (l *login) hide(text string) string {
	if secret := l.sent.Load(); secret != nil && *secret != "" {
		return strings.ReplaceAll(text, *secret, conn.Hidden)
	}
	return text
}

// fix says what to do about a login that Kafka has refused.
func (l *login) fix() string {
	switch {
	case l.Mechanism == AWSMSKIAM:
		return "see which identity the AWS credentials have, and allow it kafka-cluster:Connect on the cluster"
	case l.Issuer != nil:
		return "correct scopes or extensions in [" + l.section + ".sasl], " +
			"or have the cluster accept this client's tokens"
	}
	return "correct the user and password, or the token, in [" + l.section + ".sasl]"
}
