package main

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
)

// The validators.
const (
	lost         = "nothing lost"
	repeated     = "nothing repeated"
	reordered    = "nothing reordered"
	leaked       = "nothing leaked"
	rowsRight    = "rows are right"
	lookupsRight = "lookups are right"
	endsUpRight  = "consumers end up right"
	stalled      = "progress resumes"
)

// canaries has the canary as it is, in hex, and in base64 at each alignment.
var canaries = func() (forms [][]byte) {
	for skip := range 3 {
		forms = append(forms, base64.RawURLEncoding.AppendEncode(nil, []byte(canary[skip:skip+9])))
	}
	return append(forms, []byte(canary), fmt.Appendf(nil, "%x", canary), fmt.Appendf(nil, "%X", canary))
}()

func searchForCanary(found findings, where string, data []byte) {
	if slices.ContainsFunc(canaries, func(form []byte) bool { return bytes.Contains(data, form) }) {
		found.add(leaked, "%s has a hidden value", where)
	}
}

// expectation is the independent log, with the places of each change in it. One
// transaction can delete a document twice, so a change can have several.
type expectation map[change][]int

func expect(log []change) expectation {
	e := expectation{}
	for at, c := range log {
		e[c] = append(e[c], at)
	}
	return e
}

// checkChanges takes a sink's sequences, each of which must be in the log's order: NATS has one, and Kafka one for each
// partition.
func (e expectation) checkChanges(found findings, s sink, sequences [][]change) {
	seen := map[change]int{}
	sequenceOf := map[document]int{} // the sequence that each document is in
	for n, sequence := range sequences {
		last := -1
		for _, c := range sequence {
			c.lookedUp = notLookedUp // the log has no lookups
			if c.snapshot != "" || c.op == "gap" || !isSteady(c.collection) {
				continue
			}
			if first, known := sequenceOf[c.document]; known && first != n {
				found.add(reordered, "%s has the %s in another partition than its others", s.name, c)
			}
			sequenceOf[c.document] = n
			seen[c]++
			// Where Kafka has lost the position and kept the changes, nothing says that it has them.
			mayRepeat := len(e[c]) > 0 && slices.ContainsFunc(s.unclean, func(p period) bool { return p.has(c.time) })
			switch {
			case mayRepeat:
			case seen[c] > len(e[c]):
				found.add(repeated, "%s has the %s %d times, and the log %d", s.name, c, seen[c], len(e[c]))
			case e[c][seen[c]-1] < last:
				found.add(reordered, "%s has the %s after a later change", s.name, c)
			default:
				last = e[c][seen[c]-1]
			}
		}
	}
	e.checkNothingLost(found, s, seen, gapsOf(found, s, sequences))
}

// gapsOf returns a sink's gaps, and objects to those that have no cause.
func gapsOf(found findings, s sink, sequences [][]change) (gaps []change) {
	for _, c := range slices.Concat(sequences...) {
		if c.op != "gap" {
			continue
		}
		if c.reason != "sink_lost" || !s.mayHaveGaps() {
			found.add(lost, "%s announces a %s gap in %q", s.name, c.reason, c.collection)
		}
		gaps = append(gaps, c)
	}
	return gaps
}

func (e expectation) checkNothingLost(found findings, s sink, seen map[change]int, gaps []change) {
	var owedFrom uint64
	if s.startsLate && len(seen) > 0 {
		byTime := func(a, b change) int { return cmp.Compare(a.time, b.time) }
		owedFrom = slices.MinFunc(slices.Collect(maps.Keys(seen)), byTime).time + 1
	}
	for c, places := range e {
		if !s.gets(c.collection) || !isSteady(c.collection) || c.time < owedFrom || seen[c] >= len(places) {
			continue
		}
		covers := func(g change) bool { return g.collection == c.collection && g.gap.has(c.time) }
		isAnnounced := slices.ContainsFunc(gaps, covers)
		// A gap can be much wider than the loss, and must not hide another.
		hasCause := s.comesAndGoes || slices.ContainsFunc(s.unclean, func(p period) bool { return p.has(c.time) })
		if !isAnnounced || !hasCause {
			found.add(lost, "%s lacks the %s; within a gap: %t", s.name, c, isAnnounced)
		}
	}
}

// checkRows follows one sequence as a consumer would. Every document was made by a
// change in it, so a row must agree with those before it, and a sweep must find nothing.
//
// Through mongos, a row may already include a transaction whose events follow it. ahead has the versions that it may.
func checkRows(found findings, broker string, sequence []change, ahead map[int64]bool) (rows int) {
	type state struct {
		version int64
		// content is 0 if it is unknown.
		content uint64
	}
	states := map[document]state{}
	// unseen has, for each collection that is within a snapshot, the documents that a sweep would remove.
	unseen := map[string]map[document]bool{}
	begun := map[string]bool{}
	for _, c := range sequence {
		delete(unseen[c.collection], c.document)
		after := state{c.version, c.after}
		switch c.op {
		case "snapshot_begin":
			if unseen[c.collection] != nil || begun[c.snapshot+c.collection] {
				found.add(repeated, "%s has a %s again, or within a snapshot", broker, c)
			}
			begun[c.snapshot+c.collection] = true
			unseen[c.collection] = map[document]bool{}
			for d := range states {
				if d.collection == c.collection {
					unseen[c.collection][d] = true
				}
			}
		case "snapshot_end":
			if unseen[c.collection] == nil {
				found.add(repeated, "%s has a %s without a beginning", broker, c)
			} else if !c.partial && len(unseen[c.collection]) > 0 {
				found.add(rowsRight, "%s has a %s that would sweep %d live documents",
					broker, c, len(unseen[c.collection]))
			}
			delete(unseen, c.collection)
		case "snapshot":
			rows++
			known := states[c.document]
			agrees := known.version == after.version && (known.content == after.content || known.content == 0)
			if !agrees && !ahead[c.version] || unseen[c.collection] == nil {
				found.add(rowsRight, "%s has a %s that is outside a snapshot, or not the document's version there",
					broker, c)
			}
		case "delete":
			delete(states, c.document)
		case "insert", "update", "replace":
			// Of the updates without an image, only those that set the text change what the digest covers.
			if after.content == 0 && !c.setsText {
				after.content = states[c.document].content
			}
			states[c.document] = after
		}
	}
	for collection := range unseen {
		found.add(lost, "%s has a snapshot of %s that does not end", broker, collection)
	}
	return rows
}

// checkLookups checks that each published update has looked up its own version of the document or a later one, and
// has found nothing only if a delete follows.
func checkLookups(found findings, broker string, log, published []change) {
	versions := map[document][]int64{}
	for _, c := range log {
		version := c.version
		if c.op == "delete" {
			version = foundNothing
		}
		versions[c.document] = append(versions[c.document], version)
	}
	for _, c := range published {
		if c.op != "update" {
			continue
		}
		all := versions[c.document]
		own := slices.Index(all, c.version)
		if own < 0 || !slices.Contains(all[own:], c.lookedUp) {
			found.add(lookupsRight, "%s has the %s with a document that it has not been since", broker, c)
		}
	}
}
