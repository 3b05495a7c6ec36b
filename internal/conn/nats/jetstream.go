package nats

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/fault"
)

// The server's error codes that the client has no name for.
const (
	CodeSubjectsOverlap jetstream.ErrorCode = 10065
	CodeTooManyAcks     jetstream.ErrorCode = 10121

	codeSizeRequired  jetstream.ErrorCode = 10113
	codeAccountFull   jetstream.ErrorCode = 10002
	codeServerFull    jetstream.ErrorCode = 10023
	codeStoreFailed   jetstream.ErrorCode = 10077
	codeOtherInFlight jetstream.ErrorCode = 10164
)

// JetStreamCode returns the server's error code in err, or 0.
func JetStreamCode(err error) jetstream.ErrorCode {
	if api, ok := errors.AsType[*jetstream.APIError](err); ok {
		return api.ErrorCode
	}
	return 0
}

// WrongSequence reports whether a compare-and-swap failed.
func WrongSequence(err error) bool {
	code := JetStreamCode(err)
	return code == jetstream.JSErrCodeStreamWrongLastSequence || code == codeOtherInFlight
}

// Full reports whether a write was refused because its stream is at one of its own limits. The server has one code for
// every failure to store, so only the description tells.
func Full(err error) bool {
	api, ok := errors.AsType[*jetstream.APIError](err)
	return ok && api.ErrorCode == codeStoreFailed && strings.HasPrefix(api.Description, "maximum ")
}

const (
	fixStreams = "raise the account's limit on streams, or remove one"
	fixTier    = "set {section}.replicas to a number that the account has storage for"
)

// creationFixes holds the refusals to create or change a stream that waiting cannot cure.
var creationFixes = map[jetstream.ErrorCode]string{
	10027:               fixStreams,
	10047:               "give JetStream or the account more storage, or lower the max_bytes of a stream",
	10052:               "correct the setting that NATS names",
	CodeSubjectsOverlap: "take those subjects away from the other stream",
	10074:               "set {section}.replicas = 1, or run a NATS cluster",
	codeSizeRequired:    "set {section}.max_bytes, which this account requires",
	10120:               fixTier,
	10122:               "lower {section}.max_bytes to the account's limit",
}

// CreationError makes err fatal if it is a lasting refusal to create what.
func (n *Conn) CreationError(what string, err error) error { return n.refusal("create "+what, err) }

// inSection fills in the table of the configuration in a fix.
func inSection(fix, section string) string { return strings.ReplaceAll(fix, "{section}", section) }

func (n *Conn) refusal(doing string, err error) error {
	if fix, ok := creationFixes[JetStreamCode(err)]; ok {
		return fault.Fatalf("NATS refuses to %s: %v", doing, err).Fixf("%s", inSection(fix, n.section))
	}
	return err
}

// Step returns a function that makes one change over a connection of its own,
// so that a refusal spoils no other. doing completes "cannot ...".
func (o Options) Step(doing string, change func(context.Context, *Conn) error) func(context.Context) error {
	return func(ctx context.Context) error {
		nc, err := Dial(ctx, o)
		if err != nil {
			return err
		}
		defer nc.Close()
		err = change(ctx, nc)
		return nc.Explain(doing, nc.refusal(doing, err))
	}
}

// StreamInfo returns nil if the stream does not exist.
func (n *Conn) StreamInfo(ctx context.Context, name string) (*jetstream.StreamInfo, error) {
	stream, err := n.JS.Stream(ctx, name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, n.Explain("look up the stream "+name, err)
	}
	return stream.CachedInfo(), nil
}

// AskOnlyLeader keeps a handle's GetMsg from the replicas, of which one that is behind would deny a new message. It
// holds until the handle's Info is next called.
func AskOnlyLeader(stream jetstream.Stream) { stream.CachedInfo().Config.AllowDirect = false }

// StreamIDKey is in the metadata of a stream that Tailrace created.
const StreamIDKey = "tailrace.id"

// StreamIdentity tells a stream from another that had the same name.
func StreamIdentity(info *jetstream.StreamInfo) string {
	return cmp.Or(info.Config.Metadata[StreamIDKey], info.Created.UTC().Format(time.RFC3339Nano))
}

// OlderThanItsIdentity reports whether a stream has messages from before the
// time at which it claims to have been created. Up to NATS 2.12, an edit between
// two restarts moves that time.
func OlderThanItsIdentity(info *jetstream.StreamInfo) bool {
	if info.Config.Metadata[StreamIDKey] != "" {
		return false // its identity does not depend on that time
	}
	beforeCreation := func(t time.Time) bool { return t.Unix() > 0 && t.Before(info.Created) }
	return beforeCreation(info.State.FirstTime) || beforeCreation(info.State.LastTime)
}

// Transforms reports whether a stream stores some messages under a prefix with other subjects than they came with.
func Transforms(config jetstream.StreamConfig, prefix string) bool {
	return config.SubjectTransform != nil && Overlaps(config.SubjectTransform.Source, prefix+".>")
}

// OwnSubjectsKey is in the metadata of a stream whose subjects come, or once came, from templates.
const OwnSubjectsKey = "tailrace.own_subjects"

// HasUsualSubjects reports whether a message's subject in a stream says its namespace and operation in the usual way.
func HasUsualSubjects(config jetstream.StreamConfig, prefix string) bool {
	return !Transforms(config, prefix) && config.Metadata[OwnSubjectsKey] == ""
}

// DropsOld reports whether a stream that is full makes room by removing its oldest messages.
func DropsOld(config jetstream.StreamConfig) bool {
	limited := config.MaxBytes > 0 || config.MaxMsgs > 0
	return limited && config.Discard == jetstream.DiscardOld
}
