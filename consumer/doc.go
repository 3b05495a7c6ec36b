// Package consumer is for services that read what Tailrace publishes.
//
// [Run] gives a handler each [Change] of a [Source], in parallel and in each document's order, and acknowledges it once
// the handler has returned. [Mirror] is a handler that keeps a copy of a collection, and [RunTransactions] gives whole
// transactions. The packages consumer/nats and consumer/kafka make a Source from your own client; this one links none.
//
// Delivery is at least once: after a crash, the changes that were not acknowledged come again, with the same ids.
package consumer
