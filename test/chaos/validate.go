package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	"tailrace/checkpoint/mongodb"
)

// validate returns the number of events in the log.
func (r *rig) validate(ctx context.Context, found findings) (int, error) {
	if err := r.settle(ctx, found); err != nil {
		return 0, err
	}
	log.Print("Reading the log and the brokers.")
	changes, errLog := r.independentLog(ctx)
	state, errState := r.endState(ctx)
	if err := errors.Join(errLog, errState); err != nil {
		return 0, err
	}
	hasTransaction := slices.ContainsFunc(changes, func(c change) bool { return c.inTransaction })
	hasSplit := slices.ContainsFunc(changes, func(c change) bool { return c.collection == "files" && c.op == "update" })
	if !hasTransaction || !hasSplit {
		return 0, errors.New("the workload has made no transaction, or no split event")
	}
	for _, s := range r.sinks() {
		sequences, err := r.read(ctx, found, s)
		if err != nil {
			return 0, fmt.Errorf("reading %s: %w", s.name, err)
		}
		r.validateSink(found, s, sequences, changes)
		checkEndState(found, s, sequences, state)
	}
	return len(changes), r.searchTheRest(ctx, found)
}

// settle turns every sink and collection on, and waits until the pipeline has nothing left to do.
func (r *rig) settle(ctx context.Context, found findings) error {
	if err := errors.Join(r.reconfigure(addEverything), r.writeEnd(ctx)); err != nil {
		return err
	}
	if err := r.awaitRest(ctx); err != nil {
		found.add(stalled, "at the end: %v", err)
	}
	return r.awaitInSync(ctx)
}

func (r *rig) validateSink(found findings, s sink, sequences [][]change, changes []change) {
	all := slices.Concat(sequences...)
	count := func(op string) int {
		return len(slices.DeleteFunc(slices.Clone(all), func(c change) bool { return c.op != op }))
	}
	log.Printf("%s has %d messages, with %d rows and %d gaps.", s.name, len(all), count("snapshot"), count("gap"))
	if s.table {
		gapsOf(found, s, sequences)
		return
	}
	expect(changes).checkChanges(found, s, sequences)
	// A document that has changed shards may be missed by a lookup, and deleted after its insert. A row then follows.
	isExempt := func(c change) bool { return !isSteady(c.collection) || r.sharded && c.collection == "moving" }
	if !r.images {
		checkLookups(found, s.name, changes, slices.DeleteFunc(all, isExempt))
	}
	if !s.hasWholeHistory() {
		return
	}
	ahead := map[int64]bool{}
	for _, c := range changes {
		if r.sharded && c.inTransaction {
			ahead[c.version] = true
		}
	}
	rows := 0
	for _, sequence := range sequences {
		rows += checkRows(found, s.name, slices.DeleteFunc(slices.Clone(sequence), isExempt), ahead)
	}
	if rows == 0 {
		found.add(rowsRight, "%s has no row", s.name)
	}
}

// searchTheRest looks for leaks where no consumer of committed messages would.
func (r *rig) searchTheRest(ctx context.Context, found findings) error {
	written, committed, errKafka := r.searchKafka(ctx, found)
	stored, err := r.mongo.Client.Database("_tailrace").Collection(mongodb.Collection).FindOne(ctx, bson.M{}).Raw()
	searchForCanary(found, "the checkpoint", stored)
	joins := 0
	for _, p := range r.processes {
		searchForCanary(found, "a log", []byte(p.Log()))
		joins += strings.Count(p.Log(), "a cursor that has read ahead takes over")
	}
	log.Printf("Kafka has %d aborted records. A cursor that had read ahead took over %d times.", written-committed,
		joins)
	return errors.Join(errKafka, err)
}
