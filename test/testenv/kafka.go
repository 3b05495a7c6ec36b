package testenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// KafkaOptions varies a broker.
type KafkaOptions struct {
	// Secure adds an authorizer, and the listeners MutualTLS and SASL.
	Secure bool
	// Tuned gives the JVM its optimising compiler, which starts more slowly.
	Tuned bool
	// Front, if set, gives the address that one more listener is known by.
	Front func(address string) (string, error)
	// Hosted applies the limits of a hosted service to the topics that start with its name. It needs javac.
	// kafkapolicy/HostedPolicy.java lists them.
	Hosted bool

	// properties take the place of the usual ones. controller is that of a cluster to join.
	properties, controller string
	// voter is the controller's id, unless that is 1.
	voter          int
	controllerOnly bool
}

// Kafka is a running Apache Kafka in KRaft mode.
type Kafka struct {
	*Process
	*KafkaClient
	// MutualTLS wants a client certificate. SASL has TLS too, and takes PLAIN for
	// the users app and stranger, SCRAM, and unsigned OAUTHBEARER tokens. Only app
	// and the certificate's subject may do anything.
	MutualTLS, SASL string
	Certificates    *Certificates
	// Fronted is what Front gave.
	Fronted string

	dir        string
	controller string
	opts       KafkaOptions
}

// KafkaPassword is that of every user.
const KafkaPassword = "hunter2"

const kafkaProperties = `process.roles=broker,controller
node.id=1
controller.listener.names=CONTROLLER
inter.broker.listener.name=PLAINTEXT
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,FRONTED:PLAINTEXT
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
auto.create.topics.enable=false
offsets.topic.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.session.timeout.ms=4000
broker.heartbeat.interval.ms=300
`

const secureProperties = `authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS;User:app;User:` + ClientSubject + `
ssl.keystore.type=PEM
ssl.keystore.location=%s
ssl.truststore.type=PEM
ssl.truststore.location=%s
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_ssl.plain.sasl.jaas.config=\
  org.apache.kafka.common.security.plain.PlainLoginModule required user_app="%[3]s" user_stranger="%[3]s";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=\
  org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=\
  org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler
`

// StartKafka starts a broker with its data in dir.
func StartKafka(ctx context.Context, dir string, opts KafkaOptions) (*Kafka, error) {
	k, err := startKafka(ctx, dir, opts)
	if err != nil {
		return k, err
	}
	return k, k.await(ctx, k.wakeCoordinator)
}

func startKafka(ctx context.Context, dir string, opts KafkaOptions) (*Kafka, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	addresses, err := freeAddresses(4)
	if err != nil {
		return nil, err
	}
	plain := addresses[0]
	k := &Kafka{MutualTLS: addresses[2], SASL: addresses[3], dir: dir, opts: opts}
	k.controller = cmp.Or(opts.controller, addresses[1])
	if err := k.format(plain); err != nil {
		return nil, err
	}
	k.KafkaClient, err = NewKafkaClient(plain)
	if err != nil {
		return nil, err
	}
	return k, k.Restart(ctx)
}

// wakeCoordinator starts a first producer, which takes a new broker on a busy machine
// longer than Tailrace waits.
func (k *Kafka) wakeCoordinator(ctx context.Context) error {
	client, err := kgo.NewClient(kgo.SeedBrokers(k.Address), kgo.TransactionalID("first"))
	if err != nil {
		return err
	}
	defer client.Close()
	_, _, err = client.ProducerID(ctx)
	return err
}

// format writes the broker's properties, and prepares its storage.
func (k *Kafka) format(plain string) (err error) {
	properties := kafkaProperties + k.opts.properties
	listeners := "PLAINTEXT://" + plain
	args := []string{"format", "--cluster-id", "dGFpbHJhY2UtdGVzdHMtMQ", "--config", k.properties()}
	if k.opts.Secure {
		k.Certificates, err = NewCertificates(k.dir)
		if err != nil {
			return err
		}
		listeners += ",SSL://" + k.MutualTLS + ",SASL_SSL://" + k.SASL
		properties += fmt.Sprintf(secureProperties, k.Certificates.Server, k.Certificates.CA, KafkaPassword)
		for _, mechanism := range []string{"SCRAM-SHA-256", "SCRAM-SHA-512"} {
			args = append(args, "--add-scram", mechanism+"=[name=app,password="+KafkaPassword+"]")
		}
	}
	if k.opts.Hosted {
		if err := k.compilePolicy(); err != nil {
			return err
		}
		properties += "create.topic.policy.class.name=HostedPolicy\nalter.config.policy.class.name=HostedPolicy\n"
	}
	advertised := listeners
	if k.opts.Front != nil {
		address, err := FreeAddress()
		if err != nil {
			return err
		}
		k.Fronted, err = k.opts.Front(address)
		if err != nil {
			return err
		}
		listeners += ",FRONTED://" + address
		advertised += ",FRONTED://" + k.Fronted
	}
	if k.opts.controllerOnly {
		listeners = "CONTROLLER://" + k.controller
		advertised = listeners
	} else if k.opts.controller == "" {
		listeners += ",CONTROLLER://" + k.controller
	}
	properties += "listeners=" + listeners + "\n"
	properties += "advertised.listeners=" + advertised + "\n"
	properties += fmt.Sprintf("controller.quorum.voters=%d@%s\n", cmp.Or(k.opts.voter, 1), k.controller)
	properties += "log.dirs=" + filepath.Join(k.dir, "data") + "\n"
	if err := os.WriteFile(k.properties(), []byte(properties), 0o600); err != nil {
		return err
	}
	cmd, err := k.java("kafka.tools.StorageTool", args...)
	if err != nil {
		return err
	}
	_, err = output(cmd)
	return err
}

func (k *Kafka) properties() string { return filepath.Join(k.dir, "server.properties") }

func (k *Kafka) java(class string, args ...string) (*exec.Cmd, error) {
	jars, err := kafkaJars()
	classes := filepath.Join(jars, "*") + string(filepath.ListSeparator) + k.policyDir()
	flags := []string{"-Xmx1g", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp", classes}
	if !k.opts.Tuned {
		flags = append(flags, "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
	}
	return Command("java", slices.Concat(flags, []string{class}, args)...), err
}

// Restart starts a stopped or killed broker again, on its addresses and data.
func (k *Kafka) Restart(ctx context.Context) error {
	cmd, err := k.java("kafka.Kafka", k.properties())
	if err == nil {
		k.Process, err = Start(cmd)
	}
	if err != nil {
		return err
	}
	if k.opts.controllerOnly {
		return k.await(ctx, listening(k.controller))
	}
	return k.await(ctx, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		metadata, err := k.Admin.BrokerMetadata(ctx)
		if err == nil && len(metadata.Brokers) == 0 {
			return errors.New("the broker has not registered yet")
		}
		return err
	})
}

// FirstSegment returns the file with the first records of a topic's first partition.
func (k *Kafka) FirstSegment(topic string) string {
	return filepath.Join(k.dir, "data", topic+"-0", "00000000000000000000.log")
}

// Close kills the broker.
func (k *Kafka) Close() {
	k.Admin.Close()
	k.Kill()
}
