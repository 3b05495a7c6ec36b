package sensitive

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/rules"
)

func TestKindsByName(t *testing.T) {
	for want, paths := range map[Kind][]string{
		Secret:   {"passwordHash", "headers.cookie", "cardPin", "api_key", "auth.tokens"},
		Email:    {"email_address", "contact.eMail"},
		Phone:    {"phoneNumber", "tel", "contact.mobile", "mobile_no"},
		IP:       {"ip", "lastLoginIP", "ipAddress", "headers.x-forwarded-for"},
		Address:  {"shipAddress", "shippingAddress.city", "street", "zip", "postalCode"},
		Name:     {"firstName", "last_name", "surname", "customer.name", "cardHolderName", "customer.name.first"},
		Personal: {"dateOfBirth", "ssn"},
		"": {"name", "shipping", "items.name", "fileName", "hotel", "tip", "zipper", "description", "mobileApp",
			"tokenType", "promptTokens", "addressType", "birthstone"},
	} {
		for _, path := range paths {
			if got := kindByName("orders", path); got != want {
				t.Errorf("%s looks like %q, want %q", path, got, want)
			}
		}
	}
	if kindByName("app_users", "name") != Name || kindByName("users", "team.name") != "" ||
		kindByName("user_roles", "name") != "" {
		t.Error("only the documents of a collection of people have a person's name")
	}
}

func TestKindsByValue(t *testing.T) {
	for want, values := range map[Kind][]string{
		Email: {"ada@example.com", "a.b+c@mail.example.org"},
		Phone: {
			"+14155550123", "+44 20 7946 0958", "+1 (415) 555-0123", "(415) 555-0123", "415-555-0123", "020 7946 0958",
		},
		IP: {"192.0.2.1", "2001:db8::1", "198.51.100.7:443"},
		Address: {
			"221B Baker Street, London", "742 Evergreen Terrace", "12 Main St", "Hauptstraße 5, Berlin",
			"10 rue de Rivoli", "Calle Mayor 7",
		},
		Name:   {"Ada Lovelace", "José García", "John F. Kennedy", "Jan van der Berg"},
		Card:   {"4111 1111 1111 1111", "378282246310005", "DE89 3704 0044 0532 0130 00"},
		Secret: {"Bearer abcdefgh", "postgres://bob:hunter2@db/x"},
		"": {
			"2026-01-31", "2026-01-31T09:00:00Z", "1234567890", "4111111111111112", "1.2.3", "Blue Kettle",
			"New York", "+12.50", "https://ada@example.com/", "lodash@4.17.21", "3 way switch", "12:30:45",
			"logo@2x.png", "127.0.0.1", "Face::Add", "550e8400-e29b-41d4-a716-446655440000",
		},
	} {
		for _, value := range values {
			if got := kindByValue(value); got != want {
				t.Errorf("%q looks like %q, want %q", value, got, want)
			}
		}
	}
}

func findingsIn(t *testing.T, entry rules.Entry, documents ...string) (all []string) {
	t.Helper()
	entry.Pattern = rules.PatternOf("shop.*")
	set, _ := rules.New(rules.Options{Watch: []rules.Pattern{entry.Pattern}, Entries: []rules.Entry{entry}})
	finder := NewFinder(set.WholeView(), event.ParseNamespace("shop.orders"))
	var found []Finding
	for _, text := range documents {
		var raw bson.Raw
		if err := bson.UnmarshalExtJSON([]byte(text), false, &raw); err != nil {
			t.Fatal(err)
		}
		found = append(found, finder.Examine(bsoncore.Value{Type: bsoncore.TypeEmbeddedDocument, Data: raw})...)
	}
	for _, f := range append(found, finder.Finish()...) {
		all = append(all, fmt.Sprint(f.Path, ": ", f.Kind))
	}
	return all
}

func TestAFinderReportsEachUncoveredFieldOnceAndNoData(t *testing.T) {
	entry := rules.Entry{
		Redaction: rules.NewRedaction(nil, []rules.Path{"hidden"}, nil, nil, false),
		Reviewed:  []rules.Path{"**.supportEmail"},
	}
	got := findingsIn(t, entry,
		`{"hidden": {"ssn": 1}, "shop": {"supportEmail": "x"}, "emailVerifiedAt": {"$date": "2026-01-31T09:00:00Z"},
		"hasPhone": true, "version": "1.2.3.4", "visits": [{"from": "192.0.2.1"}],
		"by": "Ada Lovelace", "item": "Mark Two"}`,
		`{"visits.3.from": "192.0.2.2", "visits.4.zip": 1, "item": "Kettle", "seen": {"ada@example.com": {"tel": 1}}}`,
		`{"item": "Mug", "apiKeys": {"one": 1, "two": 2}}`,
		`{"item": "Tray", "from": {"Zq8xTbW3mKpLr7Vd": "192.0.2.1"}}`, `{"item": "Teapot"}`)
	want := []string{
		"visits.from: an IP address", "visits.zip: a postal address", "seen.*.*.tel: a phone number",
		"apiKeys: a secret", "from.*: an IP address", "by: a person's name",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	keysOnly := rules.Entry{Redaction: rules.Redaction{KeysOnly: true}}
	if got := findingsIn(t, keysOnly, `{"_id": "ada@example.com", "ssn": 1}`); len(got) != 1 ||
		got[0] != "_id: "+string(Email) {
		t.Errorf("under keys_only: %q", got)
	}
}
