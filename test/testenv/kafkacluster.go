package testenv

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
)

// KafkaCluster is three brokers and a controller. A broker's id is one more than its place in Members.
type KafkaCluster struct {
	Members    []*Kafka
	controller *Kafka
}

// replicatedProperties take the place of those of one broker.
const replicatedProperties = `node.id=%d
process.roles=%s
default.replication.factor=3
min.insync.replicas=2
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
`

// StartKafkaCluster starts them with their data in dir. Each broker gets the options.
func StartKafkaCluster(ctx context.Context, dir string, opts KafkaOptions) (_ *KafkaCluster, err error) {
	c := &KafkaCluster{}
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	start := func(node int, role string, opts KafkaOptions) (*Kafka, error) {
		opts.properties = fmt.Sprintf(replicatedProperties, node, role)
		opts.voter = controllerID
		return startKafka(ctx, filepath.Join(dir, strconv.Itoa(node)), opts)
	}
	if c.controller, err = start(controllerID, "controller", KafkaOptions{controllerOnly: true}); err != nil {
		return nil, err
	}
	opts.controller = c.controller.controller
	for node := 1; node <= 3; node++ {
		member, err := start(node, "broker", opts)
		if err != nil {
			return nil, err
		}
		c.Members = append(c.Members, member)
	}
	return c, c.Members[0].await(ctx, c.Members[0].wakeCoordinator)
}

const controllerID = 9

// Close kills the servers.
func (c *KafkaCluster) Close() {
	for _, member := range append(c.Members, c.controller) {
		if member != nil && member.Process != nil {
			member.Close()
		}
	}
}
