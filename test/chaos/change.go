package main

import (
	"fmt"
	"hash/maphash"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// document names one document of the workload.
type document struct {
	collection string
	id         int32
}

// change is what the validators know of an event, row or marker.
type change struct {
	op string
	document
	time uint64
	// version is the number that the write gave its document. No two writes have the same one.
	version int64
	// These are digests of the document before, the updated fields and the document after, or 0 if one is absent.
	before, updated, after uint64
	setsText               bool
	// lookedUp is the version of an update's looked-up document.
	lookedUp      int64
	inTransaction bool
	// snapshot is the id of the snapshot that a row or marker belongs to.
	snapshot string
	// partial says that the end of a snapshot allows no sweep.
	partial bool
	// reason and gap are a gap's.
	reason string
	gap    period
}

// The values of lookedUp that are no version.
const (
	notLookedUp  = 0
	foundNothing = -1
)

func (c change) String() string {
	return fmt.Sprintf("%s of %s %d at %d.%d", c.op, c.collection, c.id, c.time>>32, uint32(c.time))
}

// changeOf reads an event. With lookups, an update's fullDocument is not the image of that update.
func changeOf(event bson.Raw, withLookups bool) change {
	c := change{op: event.Lookup("operationType").StringValue(), document: documentOf(event)}
	c.time = timeOf(event.Lookup("clusterTime"))
	if c.op == "gap" {
		c.reason = event.Lookup("reason").StringValue()
		c.gap = period{timeOf(event.Lookup("from")), timeOf(event.Lookup("to"))}
	}
	c.inTransaction = event.Lookup("txnNumber").IsNumber()
	c.snapshot, _ = event.Lookup("snapshotId").StringValueOK()
	c.partial, _ = event.Lookup("partial").BooleanOK()

	// Of the parts that have a version, the last is the newest.
	if fields, ok := event.Lookup("fullDocumentBeforeChange").DocumentOK(); ok {
		c.before = digest(fields)
		c.version = versionOf(fields)
	}
	if fields, ok := event.Lookup("updateDescription", "updatedFields").DocumentOK(); ok {
		c.updated = digest(fields)
		c.version = versionOf(fields)
		c.setsText = !fields.Lookup("text").IsZero()
	}
	full := event.Lookup("fullDocument")
	fields, hasDocument := full.DocumentOK()
	isLookup := withLookups && c.op == "update"
	switch {
	case isLookup && hasDocument:
		c.lookedUp = versionOf(fields)
	case isLookup && full.Type == bson.TypeNull:
		c.lookedUp = foundNothing
	case hasDocument:
		c.after = digest(fields)
		c.version = versionOf(fields)
	}
	return c
}

func timeOf(value bson.RawValue) uint64 {
	seconds, increment := value.Timestamp()
	return uint64(seconds)<<32 | uint64(increment)
}

func documentOf(event bson.Raw) document {
	collection, _ := event.Lookup("ns", "coll").StringValueOK()
	if id, ok := event.Lookup("documentKey", "_id").Int32OK(); ok {
		return document{collection, id}
	}
	// A person's _id is hashed, so each also has a number.
	if number, ok := event.Lookup("fullDocument", "number").Int32OK(); ok {
		return document{collection, number}
	}
	return document{collection, -1}
}

func versionOf(fields bson.Raw) int64 {
	version, _ := fields.Lookup("version").AsInt64OK()
	return version
}

var digestSeed = maphash.MakeSeed()

// digest covers the fields that the rules leave alone, and the presence of those that they mask or hash.
func digest(fields bson.Raw) uint64 {
	presence := []byte{byte(fields.Lookup("pin").Type), byte(fields.Lookup("customer", "email").Type)}
	covered := slices.Concat(fields.Lookup("text").Value, fields.Lookup("customer", "name").Value, presence)
	return maphash.Bytes(digestSeed, covered)
}
