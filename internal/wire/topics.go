package wire

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"tailrace/internal/event"
)

// MaxTopic is the length of Kafka's longest topic name.
const MaxTopic = 249

var topicText = regexp.MustCompile(`^[A-Za-z0-9._-]*$`)

// CheckTopic is Check for a Kafka topic.
func (t Template) CheckTopic() error {
	if err := t.Check(); err != nil {
		return err
	}
	text := t.literalText("")
	switch {
	case !topicText.MatchString(text) || strings.Trim(string(t), ".") == "":
		return errors.New("a topic has only letters, digits, . _ - and placeholders")
	case t.Has(Partition):
		return errors.New("{partition} is for NATS; Kafka spreads a topic over its partitions by the key")
	case t.joinsValues():
		return errors.New("put a dot between a document's value and any other placeholder, or two could give one topic")
	case t.VariesByMessage() && !strings.HasPrefix(string(t), "{prefix}") && t[0] == '{':
		return errors.New("start it with {prefix} or with text, or a document could name any topic of the cluster")
	}
	return nil
}

func (t Template) joinsValues() bool {
	var placeholders, fromDocument int
	for _, part := range t.Parts() {
		switch {
		case part.Placeholder == "" && strings.Contains(part.Text, "."):
			placeholders, fromDocument = 0, 0
		case part.FromDocument():
			fromDocument++
			placeholders++
		case part.varies():
			placeholders++
		}
		if fromDocument > 0 && placeholders > 1 {
			return true
		}
	}
	return false
}

func (p Part) varies() bool { return p.Placeholder != "" && p.Placeholder != Prefix }

// VariesByMessage reports whether a collection's messages can have different topics.
func (t Template) VariesByMessage() bool { return t.Has(Doc, ID, Op) }

// Topic fills in a template that does not vary by message. It is longer than MaxTopic only if the template leaves too
// little room for names.
func (t Template) Topic(prefix string, ns event.Namespace) string {
	return TopicOf(t.Parts(), prefix, ns, nil)
}

// TopicOf fills in a template's parts. value gives those of {op}, {id} and {doc.…}.
func TopicOf(parts []Part, prefix string, ns event.Namespace, value func(Part) Value) string {
	// Kafka takes _ for a dot, so beside another placeholder it would hide where a value ends.
	crowded := len(slices.DeleteFunc(slices.Clone(parts), func(p Part) bool { return !p.varies() })) > 1
	fill := func(withHash bool) (topic string) {
		// room is the most bytes that each name may take. It shrinks until the topic fits.
		for room := MaxTopic; room >= hashedSuffix && (topic == "" || len(topic) > MaxTopic); room-- {
			var text strings.Builder
			for _, part := range parts {
				switch part.Placeholder {
				case "":
					text.WriteString(part.Text)
				case Prefix:
					text.WriteString(prefix)
				case DB:
					text.WriteString(topicPart(ns.DB, room))
				case Collection:
					text.WriteString(topicPart(ns.Collection, room))
				default:
					v := value(part)
					text.WriteString(v.inTopic(room, withHash || crowded && strings.Contains(v.Text, "_")))
				}
			}
			topic = text.String()
		}
		return topic
	}
	topic := fill(false)
	isOwn := strings.HasPrefix(AsKafkaCompares(topic), AsKafkaCompares(Meta(prefix, ""))) ||
		AsKafkaCompares(topic) == AsKafkaCompares(Transactions(prefix, "", Debezium))
	if value != nil && isOwn {
		return fill(true) // no value may take the name of a topic that Tailrace has yet to create
	}
	return topic
}

// AsKafkaCompares returns a topic with _ for each dot. Kafka refuses a topic that is then the same as another.
func AsKafkaCompares(topic string) string { return strings.ReplaceAll(topic, ".", "_") }

// Regexp matches every topic that the template can give.
func (t Template) Regexp(prefix string) string { return t.RegexpFor(prefix, event.Namespace{}) }

// RegexpFor matches every topic that the template can give a collection, or any if that is zero.
func (t Template) RegexpFor(prefix string, ns event.Namespace) string {
	const anyName = `[A-Za-z0-9_-]+`
	if ns != (event.Namespace{}) && !t.VariesByMessage() {
		return "^" + regexp.QuoteMeta(t.Topic(prefix, ns)) + "$"
	}
	// A name may have been shortened, to make room for a value.
	name := func(name string) string {
		if name == "" {
			return anyName
		}
		hash := hashedPart("", name, hashedSuffix, nameHashBytes)
		return "(?:" + topicPart(name, MaxTopic) + "|[A-Za-z0-9_-]*" + hash + ")"
	}
	var expression strings.Builder
	for _, part := range t.Parts() {
		switch part.Placeholder {
		case "":
			expression.WriteString(regexp.QuoteMeta(part.Text))
		case Prefix:
			expression.WriteString(regexp.QuoteMeta(prefix))
		case DB:
			expression.WriteString(name(ns.DB))
		case Collection:
			expression.WriteString(name(ns.Collection))
		default:
			expression.WriteString(anyName)
		}
	}
	return "^" + expression.String() + "$"
}

const (
	nameHashBytes = 4
	hashedSuffix  = len("-") + 2*nameHashBytes
)

// topicPart leaves a name alone if it is legal, has no dot and fits. Otherwise
// the hash keeps it apart from others that come out the same.
func topicPart(name string, room int) string {
	if len(name) <= room && SubjectToken(name) == name {
		return name
	}
	return hashedPart(name, name, room, nameHashBytes)
}

// hashedPart returns what is legal of shown, and a hash of name.
func hashedPart(shown, name string, room, hashBytes int) string {
	part := []byte(shown[:min(len(shown), max(room-len("-")-2*hashBytes, 0))])
	for i, c := range part {
		if !plainByte(c) {
			part[i] = '-'
		}
	}
	return fmt.Sprintf("%s-%.*x", part, hashBytes, sha256.Sum256([]byte(name)))
}

// Meta is the subject and topic for what has no collection to go to.
func Meta(prefix, pipeline string) string { return prefix + "._tailrace." + pipeline }

// PositionTopic holds a pipeline's position. On NATS it is the subject of the empty message that carries a position
// when no event can.
func PositionTopic(prefix, pipeline string) string { return Meta(prefix, pipeline) + ".position" }

// LargeTopic holds the chunks of a pipeline's large messages.
func LargeTopic(prefix, pipeline string) string { return Meta(prefix, pipeline) + ".large" }

// Transactions is the subject and topic of the ends of transactions. In the format debezium it is that connector's.
func Transactions(prefix, pipeline string, format Format) string {
	if format == Debezium {
		return prefix + ".transaction"
	}
	return Meta(prefix, pipeline) + ".transactions"
}
