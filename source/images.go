package source

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/bson"

	mongoconn "tailrace/internal/conn/mongo"
	"tailrace/internal/event"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
	"tailrace/internal/rules"
)

const imagesOption = "changeStreamPreAndPostImages"

// images compares the pre- and post-images that MongoDB keeps with those that the rules need.
type images struct {
	mongo   *mongoconn.Conn
	rules   *rules.Set
	catalog *Catalog
}

// imageState is what one watched collection has and needs.
type imageState struct {
	ns      event.Namespace
	exists  bool
	enabled bool
	need    event.ImageMode
}

// states returns the watched collections whose need passes a test. It leaves out those whose options the user may not
// read, and someHidden says that there are such.
func (i images) states(
	ctx context.Context, test func(need event.ImageMode) bool,
) (states []imageState, someHidden bool, err error) {
	namespaces, err := i.catalog.ListNamespaces(ctx, i.rules.Watch)
	if err != nil {
		return nil, false, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	enabledByDB := map[string]map[string]bool{} // nil for a database that the user may not list
	for _, ns := range namespaces {
		collection := i.rules.For(ns)
		need := collection.ImageNeed()
		if !collection.Watched || !test(need) {
			continue
		}
		inDB, listed := enabledByDB[ns.DB]
		if !listed {
			inDB, err = i.enabledIn(ctx, ns.DB)
			if ignoreRefusal(err) != nil {
				return nil, false, mongoconn.Explain(err)
			}
			enabledByDB[ns.DB] = inDB
		}
		if inDB == nil {
			someHidden = true
			continue
		}
		enabled, exists := inDB[ns.Collection]
		states = append(states, imageState{ns: ns, exists: exists, enabled: enabled, need: need})
	}
	return states, someHidden, nil
}

// enabledIn says, for each collection of a database, whether MongoDB keeps its images.
func (i images) enabledIn(ctx context.Context, db string) (map[string]bool, error) {
	client, err := i.mongo.Client()
	if err != nil {
		return nil, err
	}
	specs, err := client.Database(db).ListCollectionSpecifications(ctx, bson.D{})
	if err != nil {
		return nil, err
	}
	enabled := map[string]bool{}
	for _, spec := range specs {
		enabled[spec.Name], _ = spec.Options.Lookup(imagesOption, "enabled").BooleanOK()
	}
	return enabled, nil
}

func (i images) require(ctx context.Context) error {
	required := func(need event.ImageMode) bool { return need == event.ImageRequired }
	if !i.rules.After.Any(required) && !i.rules.Before.Any(required) {
		return nil
	}
	states, _, err := i.states(ctx, required)
	if err != nil {
		return err
	}
	lacking := slices.DeleteFunc(states, func(state imageState) bool { return state.enabled || !state.exists })
	if len(lacking) > 0 {
		return lacksImages(lacking...)
	}
	return nil
}

func lacksImages(states ...imageState) error {
	const maxNamed = 10
	var names []string
	for _, state := range states[:min(len(states), maxNamed)] {
		names = append(names, state.ns.String())
	}
	if more := len(states) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return fault.Fatalf("images are required, and MongoDB does not keep them for %s", strings.Join(names, ", ")).
		Fixf(`run "tailrace provision --yes", or in mongosh: %s`, states[0].script(true))
}

func (i images) lackedByUser(state imageState) error {
	user := i.rules.ImageUsers.For(state.ns)
	return fault.Fatalf("%s needs the images of %s, and MongoDB does not keep them", user, state.ns).
		Fixf(`run "tailrace provision --yes", or in mongosh: %s`, state.script(true))
}

// lackedByUsers says which triggers, or whether realtime, will not get the images that they need.
func (i images) lackedByUsers(ctx context.Context) (warnings []string, err error) {
	if i.rules.ImageUsers.Choices == nil {
		return nil, nil
	}
	states, _, err := i.states(ctx, func(need event.ImageMode) bool { return need != event.ImageOff })
	for _, state := range states {
		if !state.enabled && i.rules.ImageUsers.For(state.ns) != "" {
			warnings = append(warnings, i.lackedByUser(state).Error())
		}
	}
	return warnings, err
}

// check plans to enable images where the rules need them, and warns of those that are kept for no reason or too long.
func (i images) check(ctx context.Context, report *preflight.Report) {
	states, someHidden, err := i.states(ctx, func(event.ImageMode) bool { return true })
	if report.Failed(err) {
		return
	}
	usesImages := i.rules.Cursor.After == event.ImageWhenAvailable || i.rules.Cursor.Before != event.ImageOff
	if someHidden && usesImages {
		report.Warn("the MongoDB user cannot see whether images are enabled; grant it listCollections")
	}
	kept := 0
	for _, state := range states {
		switch {
		case state.enabled && state.need == event.ImageOff:
			report.Warn("%s keeps unredacted images that this configuration does not need; "+
				"tailrace provision --disable-preimages removes them", state.ns)
			kept++
		case state.enabled:
			kept++
		case state.need == event.ImageOff:
			// They are neither kept nor needed.
		case !state.exists:
			i.plan(report, state, "create %s with pre- and post-images", true)
		case state.need == event.ImageRequired:
			report.Fixable(lacksImages(state))
			i.plan(report, state, "enable pre- and post-images on %s", true)
		case i.rules.ImageUsers.For(state.ns) != "":
			report.Fixable(i.lackedByUser(state))
			i.plan(report, state, "enable pre- and post-images on %s", true)
		default:
			report.Warn("MongoDB keeps no images for %s, so its events will have none; tailrace provision enables them",
				state.ns)
			i.plan(report, state, "enable pre- and post-images on %s", true)
		}
	}
	if kept > 0 {
		i.checkExpiry(ctx, report, kept)
	}
}

func (i images) checkExpiry(ctx context.Context, report *preflight.Report, collections int) {
	client, err := i.mongo.Client()
	if report.Failed(err) {
		return
	}
	const fix = `db.adminCommand({setClusterParameter: ` +
		`{changeStreamOptions: {preAndPostImages: {expireAfterSeconds: 259200}}}})`
	command := bson.D{{Key: "getClusterParameter", Value: "changeStreamOptions"}}
	reply, err := client.Database("admin").RunCommand(ctx, command).Raw()
	seconds, expires := reply.Lookup("clusterParameters", "0", "preAndPostImages", "expireAfterSeconds").AsInt64OK()
	switch {
	case err != nil:
		report.Warn("images hold unredacted documents in config.system.preimages, "+
			"and their expiry cannot be read by this user; an administrator sets it with %s", fix)
	case !expires:
		report.Warn("images hold unredacted documents in config.system.preimages for as long as the oplog; "+
			"to expire them sooner: %s", fix)
	default:
		report.Fact("images are kept for %d collections and expire after %d s; an event that is read later has none",
			collections, seconds)
	}
}

// plan adds the step that turns a collection's images on or off. description has a %s for the collection.
func (i images) plan(report *preflight.Report, state imageState, description string, enable bool) {
	report.Plan(fmt.Sprintf(description, state.ns), state.script(enable), func(ctx context.Context) error {
		client, err := i.mongo.Client()
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		err = client.Database(state.ns.DB).RunCommand(ctx, state.command(enable)).Err()
		if mongoconn.Denied(err) {
			return fmt.Errorf("the MongoDB user may not change %s", state.ns)
		}
		return mongoconn.Explain(err)
	})
}

func (s imageState) commandName() string {
	if s.exists {
		return "collMod"
	}
	return "create"
}

// command turns the collection's images on or off, and creates the collection if need be.
func (s imageState) command(enable bool) bson.D {
	return bson.D{
		{Key: s.commandName(), Value: s.ns.Collection},
		{Key: imagesOption, Value: bson.D{{Key: "enabled", Value: enable}}},
	}
}

// script is command, written for mongosh.
func (s imageState) script(enable bool) string {
	return fmt.Sprintf("db.getSiblingDB(%s).runCommand({%s: %s, %s: {enabled: %t}})",
		quote(s.ns.DB), s.commandName(), quote(s.ns.Collection), imagesOption, enable)
}

// unneededImages plans to turn images off where the rules do not need them.
type unneededImages struct{ images images }

// Preflight implements preflight.Checker.
func (u unneededImages) Preflight(ctx context.Context, report *preflight.Report) {
	states, someHidden, err := u.images.states(ctx, func(need event.ImageMode) bool { return need == event.ImageOff })
	if report.Failed(err) {
		return
	}
	if someHidden {
		report.Failed(fault.Fatalf("the MongoDB user cannot see whether images are enabled").
			Fixf("grant it listCollections"))
	}
	for _, state := range states {
		if state.enabled {
			u.images.plan(report, state, "disable pre- and post-images on %s, for every other reader too", false)
		}
	}
}
