package output

import (
	"cmp"
	"context"
	"errors"

	"tailrace/internal/wire"
	"tailrace/pipeline/encode"
	"tailrace/sink"
)

// prepare asks the broker and the registry on a goroutine of its own, so that the others can go on if one of them does
// not answer.
func (o *Output) prepare(ctx context.Context, to sink.Target, f *format) (prepared, error) {
	select {
	case o.preparing <- struct{}{}:
	default:
		return prepared{}, errLeft // Run has ended
	}
	var target prepared
	var failure error
	done := make(chan struct{})
	go func() {
		preparing, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(o.ended, cancel)()
		target.limit, failure = o.writer.Prepare(preparing, to)
		if failure == nil {
			target.registered, failure = o.register(preparing, subjectOf(to, target.limit, o.config().Forms.Origin), *f)
		}
		if refusal, ok := errors.AsType[sink.Refusal](failure); ok {
			failure = refusal.Err // it concerns the one change
		} else if failure != nil {
			failure = SinkError{Sink: o.name, Err: failure}
			o.prepareFailure = failure
		}
		<-o.preparing
		close(done)
		signal(o.group.changed)
	}()
	isDone := func() bool {
		select {
		case <-done:
			return true
		default:
			return false
		}
	}
	if err := o.await(ctx, isDone); err != nil {
		return prepared{}, err
	}
	return target, failure
}

// subjectOf returns the start of a target's subjects in the registry. That is its topic, as with Confluent's defaults.
func subjectOf(to sink.Target, limit sink.Limit, prefix string) string {
	return cmp.Or(limit.Topic, to.Topic, wire.DefaultTopic.Topic(prefix, to.Namespace))
}

// register returns nil for a format without schemas.
func (o *Output) register(ctx context.Context, subject string, f format) (_ *format, err error) {
	encoder, registered := f.encoder.(encode.Registered)
	if !registered {
		return nil, nil
	}
	var keyID int
	key, value := encoder.Schemas()
	if key != "" {
		if keyID, err = o.config().Registry.Register(ctx, subject+"-key", key); err != nil {
			return nil, err
		}
	}
	valueID, err := o.config().Registry.Register(ctx, subject+"-value", value)
	f.encoder = encoder.WithIDs(keyID, valueID)
	return &f, err
}
