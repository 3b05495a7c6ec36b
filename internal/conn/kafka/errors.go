package kafka

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

// Explain says what a failed request means. doing completes "cannot ...".
//
// An error is fatal only if Kafka's code says that a person is needed. Any other is tried again, and is shown as Kafka
// or the network gave it. One that came of waiting too long still matches context.DeadlineExceeded.
func (k *Conn) Explain(doing string, err error) error {
	if _, done := errors.AsType[explainedError](err); done || err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	if fatal := k.fatal(doing, err); fatal != nil {
		return fatal
	}
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, kgo.ErrRecordRetries) {
		return explainedError{"cannot " + doing + ": " + k.describe(err), err}
	}
	text := "cannot " + doing + ": Kafka did not answer in time"
	if errors.Is(err, kgo.ErrRecordRetries) {
		text = "cannot " + doing + ": " + k.describe(err)
	}
	if dial := k.watcher.lastDialError(); dial != nil {
		if fatal := k.fatal(doing, dial); fatal != nil {
			return fatal
		}
		text += "; at the last attempt to connect, " + k.describe(dial)
	}
	return explainedError{text, err}
}

// explainedError is a passing fault that Explain has put into words.
type explainedError struct {
	text  string
	cause error
}

func (e explainedError) Error() string { return e.text }
func (e explainedError) Unwrap() error { return e.cause }

// fatal returns the error for a fault that needs a person, and nil for any other.
func (k *Conn) fatal(doing string, err error) error {
	if fatal, ok := errors.AsType[*fault.FatalError](err); ok {
		return fatal
	}
	if _, ok := errors.AsType[credentialsError](err); ok {
		return nil // a failed handshake in it is not Kafka's
	}
	if fatal := conn.HandshakeError("Kafka", "["+k.section+".tls]", err); fatal != nil {
		return fatal
	}
	switch {
	case errors.Is(err, kerr.SaslAuthenticationFailed) && !isBusy(err):
		reason := strings.TrimPrefix(err.Error(), kerr.SaslAuthenticationFailed.Error())
		return fault.Fatalf("Kafka refused the credentials%s", k.login.hide(reason)).Fixf("%s", k.login.fix())
	case errors.Is(err, kerr.UnsupportedSaslMechanism), errors.Is(err, kerr.IllegalSaslState):
		return fault.Fatalf("Kafka does not take this SASL mechanism at this address").
			Fixf("correct %s.sasl.mechanism, or the brokers' port", k.section)
	case errors.Is(err, kerr.TopicAuthorizationFailed):
		return fault.Fatalf("cannot %s: the Kafka user lacks an ACL on the topic", doing).
			Fixf("allow it Read to consume, and DescribeConfigs, Create and Write to publish; " +
				"docs/kafka.md lists the least ACLs")
	case errors.Is(err, kerr.TransactionalIDAuthorizationFailed):
		return fault.Fatalf("cannot %s: the Kafka user lacks an ACL on the transactional id", doing).
			Fixf(`allow it Write and Describe on %[1]s.transactional_id, which by default comes from the `+
				`pipeline's name, or set that key to an id that it may use, or set %[1]s.delivery = "at_least_once"`,
				k.section)
	case errors.Is(err, kerr.GroupAuthorizationFailed):
		return fault.Fatalf("cannot %s: the Kafka user lacks an ACL on the group", doing).
			Fixf("allow it Read on that group")
	case errors.Is(err, kerr.ClusterAuthorizationFailed):
		return fault.Fatalf("cannot %s: the Kafka user lacks an ACL", doing).
			Fixf("allow it Write on the pipeline's topics, or IdempotentWrite on the cluster")
	case errors.Is(err, kerr.UnsupportedCompressionType):
		return fault.Fatalf("cannot %s: Kafka does not take this compression", doing).
			Fixf(`set %s.compression = "none"`, k.section)
	case errors.Is(err, kerr.UnsupportedForMessageFormat):
		return fault.Fatalf("cannot %s: Kafka does not take records in this form (%s)",
			doing, kerr.UnsupportedForMessageFormat.Message).
			Fixf(`set %s.compression = "none"; if that is not enough, set delivery = "at_least_once" too`, k.section)
	}
	return nil
}

// isBusy tells the refusal by which MSK limits the rate of logins. It has the same code as a wrong password.
func isBusy(err error) bool { return strings.Contains(err.Error(), "Too many connects") }

// describe words a passing fault.
func (k *Conn) describe(err error) string {
	if credentials, ok := errors.AsType[credentialsError](err); ok {
		return credentials.Error()
	}
	_, closedAtOnce := errors.AsType[*kgo.ErrFirstReadEOF](err)
	switch {
	case errors.Is(err, kerr.ProducerFenced), errors.Is(err, kerr.InvalidProducerEpoch):
		return "Kafka has fenced this producer, as it does after a takeover, " +
			"when a transaction times out, or when another pipeline has the same transactional id"
	case errors.Is(err, kerr.MessageTooLarge), errors.Is(err, kerr.RecordListTooLarge):
		return fmt.Sprintf("Kafka: %v If this lasts, set %s.max_request_bytes to a size that it takes", err, k.section)
	case closedAtOnce, errors.Is(err, io.EOF):
		return "Kafka closed the connection, as it does when it stops, " +
			"when it expects other TLS or SASL settings, or at a request over its limit"
	}
	return "Kafka: " + k.login.hide(err.Error())
}
