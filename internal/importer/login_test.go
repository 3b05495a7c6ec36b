package importer_test

import (
	"fmt"
	"strings"
	"testing"

	"tailrace/test/testenv"
)

func withRegistry(address string) string {
	const avro = "%[1]s.converter=io.confluent.connect.avro.AvroConverter\n%[1]s.converter.schema.registry.url=%[2]s\n"
	return debezium + fmt.Sprintf(avro, "key", address) + fmt.Sprintf(avro, "value", address)
}

func withURI(uri string) string { return debezium + "mongodb.connection.string=" + uri }

// Each part of a password has "hunter" in it.
func TestALoginIsToldFromItsAddressOrRefused(t *testing.T) {
	const (
		login     = "'mongodb://ada:${MONGODB_PASSWORD}@"
		cosmos    = "db.example:10255/?ssl=true&appName=@acct@"
		ambiguous = "cannot tell where its password ends"
	)
	for _, c := range [][2]string{
		{withURI("mongodb://ada:hunter2@" + cosmos), login + cosmos + "'"},
		{withURI("mongodb://ada:hunter2@" + cosmos + "&w=1"), login + cosmos + "&w=1'"},
		{withURI("mongodb://" + cosmos), "'mongodb://" + cosmos + "'"},
		{withURI("mongodb://h/?appName=a@b"), "'mongodb://h/?appName=a@b'"},
		{withURI("mongodb://ada:hunter/hunter?hunter=@h:1,[::1]:2/d"), login + "h:1,[::1]:2/d'"},
		{withURI("mongodb://ada:${env:P:-hunter@a/b}@h"), "'mongodb://ada:${P}@h'"},
		{withURI("mongodb://ada@corp:hunter2@h"), "'mongodb://ada@corp:${MONGODB_PASSWORD}@h'"},
		{withURI("${env:URI:-mongodb://ada:hunter2@h}\nmongodb.user=ada"), "${URI}"},
		{withURI("mongodb://ada:hunter2@h/?ssl=true&appName=a@b"), ambiguous},
		{withURI("mongodb://h:1/?appName=a@b"), ambiguous},
		{withURI("mongodb://ada:hunter@hunter/?hunter=hunter@h"), ambiguous},
		{withURI("mongodb://ada:hunter@hunter/hunter@"), ambiguous},
		{withURI("mongodb://ada:hunter?password=hunter@h"), ambiguous},
		{withURI("mongodb://h:port/?proxyPassword=hunter@hunter"), ambiguous},
		{withRegistry("https://ada:hunter2@r/?a=@b@"), "'https://r/?a=@b@'"},
		{withRegistry("https://ada:hunter,hunter@r,https://ada:hunter2@other"), "'https://r'"},
		{withRegistry("HTTPS://ada:hunter2@r"), "'HTTPS://r'"},
		{withRegistry("https://ada:hunter2@r/a@b"), ambiguous},
	} {
		text, want := c[0], c[1]
		result, err := imported(text)
		if printed := fmt.Sprint(result, err); strings.Contains(printed, "hunter") || !strings.Contains(printed, want) {
			t.Errorf("%s: want %s and no password in:\n%s", text, want, printed)
		}
	}
}

func TestNoPartOfAnyPasswordIsPrinted(t *testing.T) {
	separators := []string{"", "@", "/", "?", "=", ":", "&", ","}
	passwords := []string{"hunter"}
	for range 3 {
		var longer []string
		for _, start := range passwords {
			for _, separator := range separators {
				longer = append(longer, start+separator+"hunter")
			}
		}
		passwords = longer
	}
	for _, password := range passwords {
		for _, address := range []string{"h", "h:1/d?w=1", "h/?appName=@a@", "h/?appName=a@b"} {
			uri := "://ada:" + password + "@" + address
			for _, text := range []string{withURI("mongodb" + uri), withRegistry("https" + uri)} {
				result, err := imported(text)
				if printed := fmt.Sprint(result, err); strings.Contains(printed, "hunter") {
					t.Fatalf("%s gives:\n%s", text, printed)
				}
				if err == nil {
					testenv.Contains(t, result.TOML, address+"'")
				}
			}
		}
	}
}
