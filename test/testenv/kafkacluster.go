package testenv

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
)

// KafkaCluster is three brokers, of which the first is the controller too.
type KafkaCluster struct{ Members []*Kafka }

// replicatedProperties take the place of those of one broker.
const replicatedProperties = `node.id=%d
default.replication.factor=3
min.insync.replicas=2
transaction.state.log.replication.factor=3
transaction.state.log.min.isr=2
`

// StartKafkaCluster starts them with their data in dir.
func StartKafkaCluster(ctx context.Context, dir string) (*KafkaCluster, error) {
	c := &KafkaCluster{}
	for node := 1; node <= 3; node++ {
		opts := KafkaOptions{Tuned: true, properties: fmt.Sprintf(replicatedProperties, node)}
		if node > 1 {
			opts.properties += "process.roles=broker\n"
			opts.controller = c.Members[0].controller
		}
		member, err := startKafka(ctx, filepath.Join(dir, strconv.Itoa(node)), opts)
		if err != nil {
			c.Close()
			return nil, err
		}
		c.Members = append(c.Members, member)
	}
	return c, c.Members[0].await(ctx, c.Members[0].wakeCoordinator)
}

// Close kills the brokers.
func (c *KafkaCluster) Close() {
	for _, member := range c.Members {
		member.Close()
	}
}
