package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"

	"tailrace/test/testenv"
)

// namedSink is a [sink.NAME] of the world's pipeline, on either broker.
type namedSink struct {
	w     *world
	name  string
	kafka *testenv.Kafka
}

// sinkOnNATS adds one to the file, on the world's NATS. rest is its other keys and its entries, in TOML.
func (w *world) sinkOnNATS(name, rest string) namedSink {
	if strings.Contains(rest, "retain = 'latest'") && !testenv.HasNATS(11) {
		w.Skip("a table needs NATS 2.11")
	}
	w.file += fmt.Sprintf("\n[sink.%s]\ntype = 'nats'\nurl = %q\nstream = %q\ndelivery = %q\n%s\n",
		name, w.nats.URL, strings.ToUpper(name), deliveryOfNATS(), rest)
	return namedSink{w: w, name: name}
}

func deliveryOfNATS() string {
	if testenv.HasNATS(12) {
		return "exactly_once"
	}
	return "at_least_once"
}

func (w *world) sinkOnKafka(name, rest string) namedSink {
	s := namedSink{w: w, name: name, kafka: testenv.SharedKafka(w)}
	w.file += fmt.Sprintf("\n[sink.%s]\ntype = 'kafka'\nbrokers = [%q]\nprefix = %q\n%s\n",
		name, s.kafka.Address, s.prefix(), rest)
	return s
}

func (s namedSink) prefix() string {
	if s.kafka == nil {
		return s.name
	}
	return s.w.db.Name() + "-" + s.name
}

// stored returns all that the sink has, without the prefix in its subject or topic. Kafka's come topic by topic, and
// have their key as the header Key.
func (s namedSink) stored() (all []message, err error) {
	ctx := s.w.Context()
	if s.kafka == nil {
		messages, err := s.w.nats.Messages(ctx, strings.ToUpper(s.name))
		for _, m := range messages {
			all = append(all, message{strings.TrimPrefix(m.Subject(), s.prefix()+"."), m.Headers(), m.Data()})
		}
		return all, err
	}
	topics, err := s.kafka.Topics(ctx, s.prefix()+".")
	if err != nil {
		return nil, err
	}
	records, err := s.kafka.Committed(ctx, topics...)
	for _, r := range records {
		m := messageOf(r)
		m.subject = strings.TrimPrefix(m.subject, s.prefix()+".")
		m.header.Set("Key", string(r.Key))
		all = append(all, m)
	}
	slices.SortStableFunc(all, func(a, b message) int { return strings.Compare(a.subject, b.subject) })
	return all, err
}

// want waits until the sink's changes and markers, as describe gives them, are just these. It returns them.
func (s namedSink) want(describe func(message) string, want ...string) (messages []message) {
	s.w.Helper()
	testenv.Eventually(s.w, func() error {
		all, err := s.stored()
		messages = slices.DeleteFunc(all, func(m message) bool { return m.header.Get("Tailrace-Op") == "" })
		var got []string
		for _, m := range messages {
			got = append(got, strings.ReplaceAll(describe(m), s.w.db.Name(), "DB"))
		}
		if diff := cmp.Diff(want, got); diff != "" {
			return errors.Join(err, fmt.Errorf("%s (-want +got):\n%s", s.name, diff))
		}
		return nil
	})
	return messages
}

// everything returns the subjects, headers, keys and bodies of all that the sink has.
func (s namedSink) everything() (text []byte) {
	s.w.Helper()
	all, err := s.stored()
	s.w.must(err)
	for _, m := range all {
		text = fmt.Appendln(text, m.subject, m.header, string(m.body))
	}
	return text
}

func bySubject(m message) string { return m.subject }

func byOp(m message) string { return m.header.Get("Tailrace-Op") }

func bySubjectAndOp(m message) string { return m.subject + " " + byOp(m) }

// byField describes a message by its operation and a field of its body, with ' for ".
func (w *world) byField(field string) func(message) string {
	return func(m message) string {
		return strings.TrimSpace(byOp(m) + " " + strings.ReplaceAll(w.decode(m.header, m.body).json(field), `"`, "'"))
	}
}
