package mongo

import (
	"sync"
	"time"

	driverevent "go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
)

// watchDiscovery returns a function that waits briefly until the client with these options has found a server.
//
// The driver (2.10) loses an update of the topology that comes just as an operation begins to wait for one, and that
// operation then times out beside a healthy server. A new client's first operation and its first update come at about
// the same moment, unless the operation is held back.
func watchDiscovery(opts *options.ClientOptions) (await func()) {
	const longestWait = 100 * time.Millisecond
	found := make(chan struct{})
	announce := sync.OnceFunc(func() { close(found) })
	opts.SetServerMonitor(&driverevent.ServerMonitor{
		TopologyDescriptionChanged: func(change *driverevent.TopologyDescriptionChangedEvent) {
			topology := change.NewDescription
			for _, server := range topology.Servers {
				isDirect := topology.Kind == "Single" && server.Kind != "Unknown"
				if isDirect || server.Kind == "RSPrimary" || server.Kind == "Mongos" {
					announce()
				}
			}
		},
	})
	return func() {
		select {
		case <-found:
		case <-time.After(longestWait):
		}
	}
}
