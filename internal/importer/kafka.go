package importer

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// converter is how Connect turns a key or a value into bytes.
type converter int

const (
	unknownConverter converter = iota
	jsonWithSchema
	plainJSON
	avro
	text
)

type converters struct {
	key, value converter
	registry   *login
}

// converters takes the connector's, or else the worker's. With neither, it says which it assumes.
func (c *conversion) converters(assumed converter) (both converters) {
	for _, part := range []string{"key", "value"} {
		option := part + ".converter"
		class, settings := c.take(option), c.takeAll(option+".")
		if class == "" {
			// Connect reads a converter's settings from where its class is named.
			class, settings = c.worker[option], Options{}
			for name, value := range c.worker {
				if rest, found := strings.CutPrefix(name, option+"."); found {
					settings[rest] = value
				}
			}
		}
		kind := c.converterOf(option, class, settings, &both)
		if class == "" {
			kind = assumed
			name := map[converter]string{jsonWithSchema: "JsonConverter with schemas", text: "StringConverter"}[assumed]
			c.note("the file names no %s, so %s is assumed; if the worker has another, pass --worker", option, name)
		}
		if part == "key" {
			both.key = kind
		} else {
			both.value = kind
		}
	}
	return both
}

func (c *conversion) converterOf(option, class string, settings Options, both *converters) (kind converter) {
	known := []string{"schemas.enable", "auto.register.schemas", "schemas.cache.size"}
	switch {
	case class == "":
	case strings.HasSuffix(class, ".json.JsonConverter"):
		kind = jsonWithSchema
		if strings.EqualFold(settings["schemas.enable"], "false") {
			kind = plainJSON
		}
	case strings.HasSuffix(class, ".StringConverter"):
		kind = text
	case class == "io.confluent.connect.avro.AvroConverter":
		kind = avro
		known = append(known, "schema.registry.url", "basic.auth.credentials.source", "basic.auth.user.info",
			"schema.registry.basic.auth.user.info", "enhanced.avro.schema.support")
		address := nextURL.Split(settings["schema.registry.url"], 2)[0]
		info := cmp.Or(settings["basic.auth.user.info"], settings["schema.registry.basic.auth.user.info"])
		both.registry = c.registryLogin(option, address, info)
	default:
		c.refuse(option, "Tailrace writes nothing as %s does", class)
		return unknownConverter
	}
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if !slices.Contains(known, name) && kind != text && !strings.HasPrefix(name, "delegate.") {
			c.refuse(option+"."+name, "Tailrace has nothing for it")
		}
	}
	return kind
}

// nextURL matches where another of a list of URLs begins. A comma alone may be in a password.
var nextURL = regexp.MustCompile(`(?i),\s*https?://`)

func (c *conversion) registryLogin(option, uri, userInfo string) *login {
	parts, ok := c.splitLogin(option+".schema.registry.url", uri)
	if !ok {
		return &login{}
	}
	if parts.hasPassword {
		userInfo = parts.user + ":" + parts.password
	}
	address, _, _ := strings.Cut(parts.scheme+parts.address, ",")
	if address == "" {
		c.refuse(option+".schema.registry.url", "is missing")
	}
	registry := &login{URL: c.withVariables(address)}
	if userInfo == "" {
		return registry
	}
	user, _, _ := strings.Cut(userInfo, ":")
	registry.User = user
	if strings.HasPrefix(user, "${") || user == userInfo {
		registry.User = c.secret("-", "REGISTRY_USER", "the schema registry's user")
	}
	registry.Password = c.secret("-", "REGISTRY_PASSWORD", "the schema registry's password")
	return registry
}

var jaasUser = regexp.MustCompile(`username\s*=\s*["']([^"']*)["']`)

// kafka sets where the cluster is, and how topics are created.
func (c *conversion) kafka() {
	sink := &c.out.Sink.Kafka
	client := func(name string) string {
		return cmp.Or(c.takeWithReferences("producer.override."+name), c.worker["producer."+name], c.worker[name])
	}
	for _, broker := range list(client("bootstrap.servers")) {
		_, address, _ := strings.Cut(broker, "://")
		sink.Brokers = append(sink.Brokers, c.withVariables(cmp.Or(address, broker)))
	}
	if sink.Brokers == nil {
		sink.Brokers = []string{"localhost:9092"}
		c.note("only the worker knows Kafka's address; correct sink.kafka.brokers, or pass --worker")
	}
	protocol := strings.ToUpper(client("security.protocol"))
	if strings.HasSuffix(protocol, "SSL") {
		sink.TLS = &tlsTable{Enabled: true}
		c.note("if Kafka has a private authority or asks for a certificate, give those in PEM in [sink.kafka.tls]")
	}
	mechanism := client("sasl.mechanism")
	user := jaasUser.FindStringSubmatch(client("sasl.jaas.config"))
	if strings.HasPrefix(protocol, "SASL") && user != nil {
		sink.SASL = &login{
			Mechanism: mechanism,
			User:      c.withVariables(user[1]),
			Password:  c.secret("-", "KAFKA_PASSWORD", "Kafka's password"),
		}
	} else if strings.HasPrefix(protocol, "SASL") {
		c.note("Kafka's login is left out; give it in [sink.kafka.sasl]")
	}

	// A consumer that subscribes to all topics that start with the prefix must not get Tailrace's own.
	sink.InternalPrefix = "tailrace"
	if sink.Prefix != "" && strings.HasPrefix(sink.InternalPrefix, sink.Prefix[:1]) {
		sink.InternalPrefix = "own-tailrace"
	}
	creation := c.takeAll("topic.creation.default.")
	number := func(name string) int {
		n, _ := strconv.Atoi(creation[name]) // none, like -1, is the broker's default
		delete(creation, name)
		return max(n, 0)
	}
	sink.Partitions = number("partitions")
	sink.Replicas = number("replication.factor")
	sink.TopicConfig = creation
	for name, value := range creation {
		creation[name] = c.withVariables(value)
	}
}
