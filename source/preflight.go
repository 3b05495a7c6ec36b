package source

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/preflight"
	"tailrace/internal/query"
	"tailrace/internal/rules"
)

// weekend is the outage that an oplog should outlast.
const weekend = 72 * time.Hour

// Preflight checks the rules against MongoDB, and changes nothing.
type Preflight struct {
	rules   *rules.Set
	traits  *serverTraits
	stream  *Stream
	oplog   *Oplog
	catalog *Catalog
	images  images
}

// Probe fails if MongoDB refuses the stream.
func (p *Preflight) Probe(ctx context.Context) error { return p.stream.probe(ctx) }

// RequireImages fails if a collection exists without the pre- and post-images that the rules require.
func (p *Preflight) RequireImages(ctx context.Context) error { return p.images.require(ctx) }

// UnneededImages returns a checker that plans to turn images off where the rules do not need them.
func (p *Preflight) UnneededImages() preflight.Checker { return unneededImages{images: p.images} }

// Preflight implements preflight.Checker. It makes every check of the source.
func (p *Preflight) Preflight(ctx context.Context, report *preflight.Report) {
	cluster, err := p.oplog.Measure(ctx)
	if report.Failed(err) {
		return
	}
	reportTopology(report, cluster)
	reportOplogWindow(report, cluster)

	warnings, err := p.nameWarnings(ctx)
	if report.Failed(err) {
		return
	}
	report.Warnings = append(report.Warnings, warnings...)

	if err := p.Probe(ctx); err != nil {
		report.Failed(err)
	} else {
		report.Fact("MongoDB accepts the change stream")
	}
	p.images.check(ctx, report)
}

func reportTopology(report *preflight.Report, cluster query.Cluster) {
	version := cmp.Or(cluster.Version, "of an unknown version")
	switch {
	case cluster.Set == "":
		report.Fact("MongoDB %s is a sharded cluster", version)
	case cluster.Members == 1:
		report.Warn("MongoDB %s is the replica set %s of one member, whose loss loses the oplog; "+
			"add two members for production", version, cluster.Set)
	default:
		report.Fact("MongoDB %s is the replica set %s of %d members", version, cluster.Set, cluster.Members)
	}
}

func reportOplogWindow(report *preflight.Report, cluster query.Cluster) {
	window := max(cluster.Latest.Wall().Sub(cluster.Oldest.Wall()), time.Second)
	switch {
	case cluster.Set == "":
		report.Warn("mongos does not show the oplog window, so no alert can watch it; " +
			"check each shard with rs.printReplicationInfo()")
	case cluster.Oldest == 0:
		report.Warn("the MongoDB user cannot see the oplog window, so no alert can watch it; grant it clusterMonitor")
	case window+cluster.Headroom() < weekend:
		report.Warn("the oplog holds %s, and at this write rate at most %s, so a longer outage leaves a gap; "+
			"on each member run db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 72})",
			window, (window + cluster.Headroom()).Round(time.Second))
	default:
		report.Fact("the oplog holds %s", window)
	}
}

// Warnings is for the start of a pipeline.
func (p *Preflight) Warnings(ctx context.Context) ([]string, error) {
	ofNames, errNames := p.nameWarnings(ctx)
	ofImages, errImages := p.images.lackedByUsers(ctx)
	return slices.Concat(ofNames, ofImages), cmp.Or(errNames, errImages)
}

// nameWarnings says what is likely to be a mistake: a URI that leads past mongos, and collections that the rules name
// in full. A rule for a misspelt collection protects nothing.
func (p *Preflight) nameWarnings(ctx context.Context) ([]string, error) {
	var literals []rules.Pattern
	seen := map[rules.Pattern]bool{}
	for _, pattern := range slices.Concat(p.rules.Named, p.rules.NamedBySinks) {
		if pattern.Literal() && !seen[pattern] {
			seen[pattern] = true
			literals = append(literals, pattern)
		}
	}
	types, err := p.catalog.list(ctx, literals)
	if err != nil {
		return nil, err
	}
	byLowerName := map[string][]event.Namespace{}
	for _, ns := range types.matching(func(event.Namespace) bool { return true }) {
		lower := strings.ToLower(ns.String())
		byLowerName[lower] = append(byLowerName[lower], ns)
	}
	var warnings []string
	if p.traits.oneShard.Load() {
		warnings = append(warnings, oneShardWarning)
	}
	for _, literal := range literals {
		name := event.Namespace{DB: string(literal.DB), Collection: string(literal.Collection)}
		if warning := nameWarning(name, types, byLowerName[strings.ToLower(name.String())]); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings, nil
}

const oneShardWarning = "source.uri leads past mongos to one replica set of a sharded cluster, so the changes on " +
	"other shards are missed, and so are the documents that migrate to or from this one; point it at mongos"

// nameWarning returns what seems wrong with a configured name, or "" if nothing does. anyCase has the collections that
// have this name in any letter case.
func nameWarning(name event.Namespace, types collectionTypes, anyCase []event.Namespace) string {
	otherCase := slices.DeleteFunc(slices.Clone(anyCase), func(ns event.Namespace) bool { return ns == name })
	kind, exists := types[name]
	switch {
	case len(otherCase) > 0 && !exists:
		return fmt.Sprintf("%s does not exist, but %s does, which differs only by letter case "+
			"and is not covered by its entry", name, otherCase[0])
	case len(otherCase) > 0:
		return fmt.Sprintf("%s differs from %s only by letter case, and is not covered by its entry",
			otherCase[0], name)
	case !exists:
		return fmt.Sprintf("%s does not exist yet, or this user cannot see it; check its spelling", name)
	case kind != ordinaryCollection:
		return fmt.Sprintf("%s is of the type %s, which MongoDB cannot watch; watch an ordinary collection", name, kind)
	}
	return ""
}

// LeastRole returns the mongosh command that makes a role with just the privileges that the pipeline uses.
// checkpointDB is empty if the checkpoint is kept elsewhere.
func (p *Preflight) LeastRole(name, checkpointDB string) string {
	scope := p.rules.Scope()
	privileges := []string{
		privilege(scope.DB, scope.Collection, `"find", "changeStream"`),
		privilege(scope.DB, "", `"listCollections"`),
	}
	if checkpointDB != "" {
		privileges = append(privileges, privilege(checkpointDB, "checkpoints", `"find", "insert", "update"`))
	}
	if p.traits.sharded.Load() {
		privileges = append(privileges,
			privilege("config", "version", `"find"`),
			privilege("config", "collections", `"find"`))
	} else {
		privileges = append(privileges,
			`{"resource": {"cluster": true}, "actions": ["serverStatus", "replSetGetConfig"]}`,
			privilege("local", "oplog.rs", `"collStats"`))
	}
	return fmt.Sprintf(`db.adminCommand({"createRole": %s, "roles": [], "privileges": [%s]})`,
		quote(name), strings.Join(privileges, ", "))
}

func privilege(db, collection, actions string) string {
	return fmt.Sprintf(`{"resource": {"db": %s, "collection": %s}, "actions": [%s]}`,
		quote(db), quote(collection), actions)
}

// quote writes a string for mongosh.
func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always can be
	return string(quoted)
}
