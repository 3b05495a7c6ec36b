package nats

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go/jetstream"

	natsconn "tailrace/internal/conn/nats"
	"tailrace/internal/fault"
	"tailrace/internal/preflight"
	"tailrace/internal/wire"
	"tailrace/sink"
)

// Preflight implements preflight.Checker.
func (s *Sink) Preflight(ctx context.Context, report *preflight.Report) {
	nc, err := natsconn.Dial(ctx, s.opts.Server)
	if report.Failed(err) {
		return
	}
	defer nc.Close()
	unbind := nc.Bind(ctx)
	defer unbind()
	version := nc.Core.ConnectedServerVersion()
	if !report.Failed(s.checkVersion(version)) {
		report.Fact("NATS %s can deliver %s", version, strings.ReplaceAll(string(s.opts.Delivery), "_", " "))
	}
	s.checkPermissions(ctx, report)

	stream, err := nc.StreamInfo(ctx, s.opts.Stream)
	if report.Failed(err) {
		return
	}
	exists := stream != nil
	// From here on, stream is as provisioning would leave it.
	var reserved int64
	if exists {
		reserved = stream.Config.MaxBytes
		if !s.planCorrection(report, nc, &stream.Config) {
			return
		}
	} else {
		stream = &jetstream.StreamInfo{Config: s.newStream(version)}
		s.planCreation(ctx, report, nc, stream.Config)
	}
	config := stream.Config
	report.Failed(s.checkRepublish(ctx, config))
	report.Warnings = append(report.Warnings, s.weaknesses(config)...)
	if config.Replicas <= 1 {
		report.Warn("the stream %s has one replica, so a lost disk or a power cut can lose acknowledged messages; "+
			"in a NATS cluster, set %s = 3 and run tailrace provision", config.Name, s.key("replicas"))
	}
	checkMessageLimit(report, nc, stream)

	account, visible, err := s.opts.Server.PeekAccount(ctx, config.Replicas)
	if report.Failed(err) {
		return
	}
	if !visible {
		report.Warn("NATS does not show the account's limits; "+
			"allow this user to publish to %sINFO to have them checked", nc.API)
	}
	if most := account.MaxConsumers(config); most > 0 {
		report.Fact("the stream %s may have %d consumers", config.Name, most)
	}
	if !exists {
		err = account.ReserveStream(config.Name, config.MaxBytes)
	} else if config.MaxBytes != reserved {
		err = account.Resize(config.Name, reserved, config.MaxBytes)
	}
	if report.Failed(err) {
		return
	}
	s.checkRoomBeside(ctx, report, account)
	if !s.opts.StopsAtLarge {
		s.checkBucket(ctx, report, nc, account, bucketFor(config, wire.Bucket(config.Name)))
	}
}

func checkMessageLimit(report *preflight.Report, nc *natsconn.Conn, stream *jetstream.StreamInfo) {
	limit := nc.MessageLimit(stream)
	report.Fact("NATS takes messages of up to %s", humanize.IBytes(uint64(max(limit, 0))))
	if limit < sink.LeastLimit {
		report.Failed(fault.Fatalf("NATS has no room for even a reference to a message").
			Fixf("raise max_payload, and the stream's max_msg_size and max_bytes, to 4 KiB or more"))
	}
	if nc.ThroughLeaf(stream) && stream.Config.MaxMsgSize <= 0 {
		report.Warn("the stream %s is behind a leaf node, whose hub may take smaller messages and cut the link "+
			"at a larger one; set the stream's max_msg_size to the hub's max_payload", stream.Config.Name)
	}
}

// checkRoomBeside counts what else is still to be created in the account.
func (s *Sink) checkRoomBeside(ctx context.Context, report *preflight.Report, account *natsconn.Account) {
	for _, asset := range s.opts.Beside {
		// The triggers may run as another user, whose stream this one may not ask about.
		err := s.opts.Server.Peek(ctx, func(ctx context.Context, nc *natsconn.Conn) error {
			_, err := nc.JS.Stream(ctx, asset.Stream)
			return err
		})
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			_, err := account.Reserve(asset)
			report.Failed(err)
		}
	}
}

func (s *Sink) planCreation(
	ctx context.Context, report *preflight.Report, nc *natsconn.Conn, config jetstream.StreamConfig,
) {
	if s.streamWithOurSubjects(ctx) != "" {
		report.Failed(s.overlapError(ctx))
		return
	}
	report.Fact("the stream %s does not exist; tailrace run or provision creates it", config.Name)
	s.planStream(report, nc, "create the stream "+config.Name, "CREATE", config)
}

// planCorrection changes config to what provisioning would make of it, and reports whether the stream is then usable.
// A stream that cannot be put right may be another application's, so nothing is planned for it.
func (s *Sink) planCorrection(report *preflight.Report, nc *natsconn.Conn, config *jetstream.StreamConfig) bool {
	flaws := s.flaws(*config)
	if slices.ContainsFunc(flaws, func(f flaw) bool { return f.correct == nil }) {
		for _, f := range flaws {
			report.Failed(f.err)
		}
		return false
	}
	if flaws == nil {
		report.Fact("the stream %s suits the pipeline", config.Name)
	}
	var changes []string
	for _, f := range flaws {
		report.Fixable(f.err)
		f.correct(config)
		changes = append(changes, f.change)
	}
	// The limits of a stream with other subjects are not Tailrace's to change.
	if len(natsconn.Outside(config.Subjects, s.opts.Prefix)) == 0 {
		for _, change := range s.alignSettings(config, s.newStream(nc.Core.ConnectedServerVersion())) {
			report.Warn("the stream %s is not as Tailrace would make it; tailrace provision would %s",
				config.Name, change)
			changes = append(changes, change)
		}
	}
	if changes != nil {
		s.planStream(report, nc, "correct the stream "+config.Name+": "+strings.Join(changes, ", "), "UPDATE", *config)
	}
	return true
}

// alignSettings gives config the limits and policies of want, and describes each change.
func (s *Sink) alignSettings(config *jetstream.StreamConfig, want jetstream.StreamConfig) (changes []string) {
	explicit := s.opts.Explicit
	if explicit.Replicas && config.Replicas != want.Replicas {
		changes = append(changes, fmt.Sprintf("change its replicas from %d to %d", config.Replicas, want.Replicas))
		config.Replicas = want.Replicas
	}
	if explicit.MaxAge && config.MaxAge != want.MaxAge {
		changes = append(changes, "change max_age from "+limitChange(config.MaxAge, want.MaxAge))
		config.MaxAge = want.MaxAge
		if config.MaxAge > 0 {
			config.Duplicates = min(config.Duplicates, config.MaxAge)
		}
	}
	if have := max(config.MaxBytes, 0); explicit.MaxBytes && have != want.MaxBytes {
		changes = append(changes, "change max_bytes from "+limitChange(have, want.MaxBytes))
		config.MaxBytes = want.MaxBytes
	}
	if natsconn.DropsOld(*config) {
		changes = append(changes, "set its discard policy to new")
		config.Discard = want.Discard
	}
	wouldUseFastBatches := want.AllowBatchPublish && s.opts.Delivery == sink.ExactlyOnce
	if wouldUseFastBatches && !config.AllowBatchPublish {
		changes = append(changes, "allow batched publishing, which is faster")
		config.AllowBatchPublish = true
	}
	return changes
}

func limitChange[T ~int64](from, to T) string {
	switch {
	case to == 0:
		return fmt.Sprintf("%v to no limit", from)
	case from == 0:
		return fmt.Sprintf("no limit to %v, which removes the messages beyond it", to)
	case to < from:
		return fmt.Sprintf("%v to %v, which removes the messages beyond it", from, to)
	}
	return fmt.Sprintf("%v to %v", from, to)
}

func (s *Sink) checkBucket(
	ctx context.Context, report *preflight.Report, nc *natsconn.Conn, account *natsconn.Account, b bucket,
) {
	stream, err := nc.StreamInfo(ctx, b.asset.Stream)
	if report.Failed(err) {
		return
	}
	if stream == nil {
		maxBytes, err := account.Reserve(b.asset)
		if !report.Failed(err) {
			what := "create " + b.asset.What
			report.Plan(what+" for large messages", b.command(maxBytes), s.opts.Server.Step(what, b.create))
		}
		return
	}
	config := stream.Config
	var changes []string
	for _, f := range b.flaws(config) {
		report.Fixable(f.err)
		f.correct(&config)
		changes = append(changes, f.change)
	}
	if changes != nil {
		s.planStream(report, nc, "make "+b.asset.What+" "+strings.Join(changes, ", and "), "UPDATE", config)
	}
	if config.Storage == jetstream.MemoryStorage {
		report.Warn("%s is kept in memory, and a restart of NATS empties it; use one with file storage", b.asset.What)
	}
}

// planStream plans one request of JetStream's API, whose verb is CREATE or UPDATE.
func (s *Sink) planStream(
	report *preflight.Report, nc *natsconn.Conn, what, verb string, config jetstream.StreamConfig,
) {
	body, _ := json.Marshal(config) // it has only plain fields
	command := preflight.Command("nats", "request", nc.API+"STREAM."+verb+"."+config.Name, string(body))
	apply := func(ctx context.Context, nc *natsconn.Conn) (err error) {
		if verb == "CREATE" {
			_, err = nc.JS.CreateStream(ctx, config)
		} else {
			_, err = nc.JS.UpdateStream(ctx, config)
		}
		return err
	}
	report.Plan(what, command, s.opts.Server.Step(strings.ToLower(verb)+" the stream "+config.Name, apply))
}

// userInfo is the server's answer to $SYS.REQ.USER.INFO.
type userInfo struct {
	Data struct {
		Permissions struct {
			Publish permission `json:"publish"`
		} `json:"permissions"`
	} `json:"data"`
}

type permission struct {
	Allow []string `json:"allow"`
	Deny  []string `json:"deny"`
}

func (p permission) allows(subject string) bool {
	allowed := len(p.Allow) == 0 || natsconn.AnyCovers(p.Allow, subject)
	return allowed && !natsconn.AnyCovers(p.Deny, subject)
}

// checkPermissions asks the server, as a trial message would reach subscribers.
func (s *Sink) checkPermissions(ctx context.Context, report *preflight.Report) {
	// A refusal stays on its connection, so this has its own.
	nc, err := natsconn.Dial(ctx, s.opts.Server)
	if report.Failed(err) {
		return
	}
	defer nc.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	var user userInfo
	reply, err := nc.Core.RequestWithContext(ctx, "$SYS.REQ.USER.INFO", nil)
	if err != nil || json.Unmarshal(reply.Data, &user) != nil {
		report.Warn("NATS does not show this user's permissions; " +
			"allow it to publish to $SYS.REQ.USER.INFO to have them checked")
		return
	}
	needed := []string{
		s.opts.Prefix + ".>",
		nc.API + "STREAM.INFO." + s.opts.Stream,
		nc.API + "STREAM.MSG.GET." + s.opts.Stream,
	}
	if !s.opts.StopsAtLarge {
		bucket := wire.Bucket(s.opts.Stream)
		objects := natsconn.ObjectStream(bucket)
		if s.opts.TenantBuckets {
			bucket, objects = "*", "*"
			needed = append(needed, nc.API+"STREAM.CREATE.*")
		}
		needed = append(needed, "$O."+bucket+".>", nc.API+"CONSUMER.MSG.NEXT."+objects+".*")
	}
	lacking := slices.DeleteFunc(needed, user.Data.Permissions.Publish.allows)
	if len(lacking) > 0 {
		report.Failed(fault.Fatalf("the NATS user may not publish to %s", strings.Join(lacking, ", ")).
			Fixf("add that to its publish permissions"))
		return
	}
	report.Fact("the NATS user may publish to the stream")
}
