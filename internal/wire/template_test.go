package wire_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"tailrace/internal/event"
	"tailrace/internal/wire"
	"tailrace/test/testenv/gen"
)

func TestMistakesInTemplatesAreNamed(t *testing.T) {
	subject, topic := wire.Template.CheckSubject, wire.Template.CheckTopic
	for _, c := range []struct {
		check    func(wire.Template) error
		template wire.Template
		want     string
	}{
		{subject, "{prefix}.t-{doc.a.b}.{id}.{partition}", ""},
		{subject, "cdc.{id}", `starts with "{prefix}."`},
		{subject, "{prefix}.{tenant}", "{tenant} is unknown"},
		{subject, "{prefix}.{doc.a", "no partner"},
		{subject, "{prefix}.{doc.a.0}", "no array position"},
		{subject, "{prefix}.{doc.*}", "no *"},
		{subject, "{prefix}.{id.a}", "the placeholders are"},
		{subject, "{prefix}.{db}-{id}", "one placeholder at most"},
		{subject, "{prefix}.>", "only placeholders"},
		{subject, "{prefix}..{id}", "one dot"},
		{subject, "{prefix}._tailrace", "Tailrace's own"},
		{subject, "{prefix}.a._{id}", "Tailrace's own"},
		{topic, "events-{doc.kind}", ""},
		{topic, "{doc.kind}", "any topic of the cluster"},
		{topic, "a.{partition}", "is for NATS"},
		{topic, "a.{doc.a}-{doc.b}", "put a dot between"},
		{topic, "a.{collection}_{id}", "put a dot between"},
		{topic, "{prefix}_{id}.{db}-{collection}", ""},
		{subject, "{prefix}.{prefix}", "only at its start"},
		{topic, "a b", "only letters"},
		{wire.Template.Check, "a\nb", "control character"},
	} {
		err := c.check(c.template)
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.template, err, c.want)
		}
	}
}

// values are ordinary ones, among them those that look like a mark or an escape, and those that are too long.
func values() *rapid.Generator[wire.Value] {
	pieces := rapid.OneOf(gen.Text(), rapid.SampledFrom([]string{
		"_", "__", "_all", "_none", "_tailrace", "%5F", "_5F", ".", "%2E", "-", "a", strings.Repeat("long", 40),
	}))
	return rapid.Map(rapid.SliceOfN(pieces, 1, 3), func(parts []string) wire.Value {
		return wire.Value{Text: strings.Join(parts, "")}
	}).Filter(func(v wire.Value) bool { return v.Text != "" })
}

func TestEachValueHasPlacesOfItsOwn(t *testing.T) {
	parts := wire.Template("{prefix}.{doc.a}").Parts()
	for name, c := range map[string]struct {
		legal string
		place func(wire.Value) string
	}{
		"token": {`^[A-Za-z0-9_%-]{1,256}$`, wire.Value.Token},
		"bucket": {`^B_[A-Za-z0-9_-]{1,100}$`, func(v wire.Value) string {
			return wire.TenantBucket("B", []string{v.Token()})
		}},
		"topic": {`^p\.[A-Za-z0-9_-]{1,247}$`, func(v wire.Value) string {
			return wire.TopicOf(parts, "p", event.Namespace{}, func(wire.Part) wire.Value { return v })
		}},
	} {
		legal := regexp.MustCompile(c.legal)
		gen.Check(t, 100, func(t *rapid.T) {
			owners := map[string]wire.Value{}
			for _, v := range append(rapid.SliceOfN(values(), 30, 30).Draw(t, "values"), wire.All, wire.None) {
				place := c.place(v)
				if other, taken := owners[place]; taken && other != v {
					t.Fatalf("%q and %q have the %s %q", other, v, name, place)
				}
				if !legal.MatchString(place) || strings.HasPrefix(strings.TrimPrefix(place, "p."), "_tailrace") {
					t.Fatalf("%q has the %s %q", v, name, place)
				}
				owners[place] = v
			}
		})
	}
}

func TestTenantsOfTwoFieldsShareNoBucket(t *testing.T) {
	owners := map[string][]string{}
	some := []wire.Value{
		wire.None, {Text: "a"}, {Text: "a_"}, {Text: "_a"}, {Text: "a__a"}, {Text: "a."}, {Text: "none"},
	}
	for _, first := range some {
		for _, second := range some {
			tenant := []string{first.Token(), second.Token()}
			bucket := wire.TenantBucket("B", tenant)
			if owners[bucket] != nil {
				t.Errorf("%q and %q have the bucket %s", owners[bucket], tenant, bucket)
			}
			owners[bucket] = tenant
		}
	}
}

func TestNoValueTakesAnothersTopicOrTailracesOwn(t *testing.T) {
	topicOf := func(template wire.Template, a, b string) string {
		values := map[string]wire.Value{"a": {Text: a}, "b": {Text: b}}
		value := func(p wire.Part) wire.Value { return values[p.Text] }
		return wire.AsKafkaCompares(wire.TopicOf(template.Parts(), "p", event.Namespace{}, value))
	}
	const one, two = "{prefix}.{doc.a}", "{prefix}.{doc.a}.{doc.b}"
	hashed := topicOf(one, "acme.com", "")
	for _, pair := range [][2]string{
		{hashed, topicOf(one, strings.TrimPrefix(hashed, "p_"), "")},
		{topicOf(two, "acme_eu", "x"), topicOf(two, "acme", "eu_x")},
		{topicOf(one, "transaction", ""), "p_transaction"},
	} {
		if pair[0] == pair[1] {
			t.Errorf("%s has two owners", pair[0])
		}
	}
	if got := topicOf(one, "order_item", ""); got != "p_order_item" {
		t.Errorf("an ordinary value gives %s", got)
	}
}

func TestAHeaderValueIsOneLine(t *testing.T) {
	if got := wire.HeaderValue(" é\r\nb\x00 "); got != "%20é%0D%0Ab%00%20" {
		t.Errorf("got %q", got)
	}
}

func TestASubjectShowsItsDocumentsValues(t *testing.T) {
	parts := wire.Template("{prefix}.t-{doc.a}-x.{op}.{doc.b}").Parts()
	if got := wire.DocTokens(parts, "p.q", "p.q.t-a-x-x.insert.b%2E"); !slices.Equal(got, []string{"a-x", "b%2E"}) {
		t.Errorf("got %q", got)
	}
	if got := wire.DocTokens(parts, "p.q", "p.q._tailrace.name"); got != nil {
		t.Errorf("got %q for another subject", got)
	}
}
