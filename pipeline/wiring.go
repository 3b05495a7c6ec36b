package pipeline

import (
	"slices"
	"time"

	"tailrace/internal/event"
	"tailrace/internal/query"
	"tailrace/pipeline/output"
	"tailrace/pipeline/readahead"
	"tailrace/pipeline/recovery"
	"tailrace/pipeline/snapshot"
	"tailrace/pipeline/transform"
)

// newSession connects the parts of a session, for some of the sinks of a plan that has been stored.
func (p *Pipeline) newSession(
	cluster query.Cluster, plan *recovery.Plan, sinks []*supervised, committer *committer,
) *session {
	settings := p.opts.Settings
	salt := p.opts.Leader.Record().Salt
	outputs := p.newOutputs(sinks, plan)
	from := outputs.Position()
	furthest, readFrom := from, from.Time
	jobWaits := make(chan struct{}, 1)
	for _, out := range outputs.Members() {
		furthest = event.Later(furthest, out.Start())
		readFrom = min(readFrom, plan.Starts[out.Name()].ReadFrom())
		committer.follow(out, jobWaits)
		p.meter.watch(out)
	}
	watermark := snapshot.NewWatermark(event.Position{Generation: from.Generation, Time: readFrom}, furthest)
	synthesizer := transform.NewSynthesizer(settings.Rules, settings.views(), p.opts.Keys, salt)
	cursor := &cursorStatus{status: &p.status}
	doubts := snapshot.NewDoubts(p.opts.Buffer / 2)
	pending := &pendingWrites{}

	sequencer := &sequencer{
		outputs:     outputs,
		committer:   committer,
		watermark:   watermark,
		synthesizer: synthesizer,
		listWatched: p.listWatched,
		term:        plan.Term,
		doubts:      doubts,
		pending:     pending,
		lookout:     &lookout{exposures: &p.exposures, views: settings.views()},
		published:   newPublishedCollections(settings.Rules, committer.Record, pending),
	}
	if cluster.RefinesKeysSilently {
		sequencer.keys = &keyWatch{rules: settings.Rules, record: committer.Record, pending: pending}
	}
	copying := snapshot.Options{
		Documents:   settings.Source.Documents,
		ListWatched: p.listWatched,
		Checkpoint:  committer,
		Publisher:   sequencer,
		Outputs:     outputs,
		Watermark:   watermark,
		Synthesizer: synthesizer,
		Rate:        settings.SnapshotRate,
		Readers:     settings.Readers,
		PageBytes:   min(p.opts.Buffer/8, p.bufferShare()/4),
		Log:         p.opts.Log,
		OnWait:      cursor.stalls(ofSnapshot),
	}
	rereading := copying
	rereading.OnWait = cursor.stalls(ofRereads)
	sweeping := copying
	sweeping.OnWait = cursor.stalls(ofSweeps)
	transactions := slices.ContainsFunc(sinks, func(s *supervised) bool { return s.config.Transactions != "" })
	transformFrom := from
	if transactions {
		transformFrom = from.StartOfTime() // the changes that the sinks have of a transaction are counted again
	}
	transforming := transform.Options{
		Rules:        settings.Rules,
		Documents:    settings.Source.Documents,
		Keys:         p.opts.Keys,
		Salt:         salt,
		From:         transformFrom,
		Transactions: transactions,
		Sharded:      cluster.Sharded(),
		Log:          p.opts.Log,
	}
	dispatcher := &dispatcher{
		feed: &feed{
			stream:   p.streamFor(outputs.Members()),
			from:     readFrom,
			resolver: transform.NewResolver(transforming),
		},
		sharded:         cluster.Sharded(),
		oplogStartKnown: cluster.Oldest != 0,
		transformer:     transform.New(transforming),
		crew:            newCrew(p.opts.Cores, p.opts.Buffer, transforming, outputs),
		sinksKeepUp:     func() bool { return p.keepUp(outputs.Members()) },
		snapshotter:     snapshot.New(copying),
		rereader:        snapshot.NewRereader(rereading, doubts),
		sweeper:         snapshot.NewSweeper(sweeping, p.opts.Buffer*3/4),
		sequencer:       sequencer,
		committer:       committer,
		jobWaits:        jobWaits,
		meter:           &p.meter,
		observer:        p.opts.Observer,
		log:             p.opts.Log,
		onOpen:          func() { cursor.opened(outputs.Names(), from, cluster, settings.Rules.Scope()) },
	}
	return &session{
		from:       from,
		startedAt:  time.Now(),
		dispatcher: dispatcher,
		group:      outputs,
		outputs:    outputs.Members(),
		status:     cursor,
	}
}

// streamFor returns the stream of a session, which may read ahead by its outputs' shares.
func (p *Pipeline) streamFor(outputs []*output.Output) Stream {
	settings := p.opts.Settings
	if settings.Rules.Cursor.After == event.ImageLookup {
		// A cursor that is ahead would look a later change's document up first, and so give it an earlier version.
		return settings.Source.Stream
	}
	return readahead.Stream{
		Source:  settings.Source.Stream,
		Readers: settings.Readers,
		Bytes:   p.opts.ReadAheadBytes * len(outputs) / len(settings.Outputs),
		MayOpen: func(at event.Time) bool { return p.keepUp(outputs) && p.meter.isPast(at) },
		OnJoin:  func(at event.Time) { p.opts.Log.Debug("a cursor that has read ahead takes over", "at", at.String()) },
	}
}

// keepUp reports whether more speed would reach the brokers. The stream itself notices a slow sink only once its queue
// is full.
func (p *Pipeline) keepUp(outputs []*output.Output) bool {
	lags := func(out *output.Output) bool { return !out.HasLeft() && int(out.Buffered()) >= p.bufferShare()/8 }
	return !slices.ContainsFunc(outputs, lags)
}

// bufferShare is each sink's part of the buffer. It is its own on any cursor, so a slow sink cannot take another's.
func (p *Pipeline) bufferShare() int { return p.opts.Buffer / len(p.opts.Settings.Outputs) }

func (p *Pipeline) newOutputs(sinks []*supervised, plan *recovery.Plan) *output.Group {
	var options []output.Options
	for _, s := range sinks {
		options = append(options, output.Options{
			Config:     s.config,
			Writer:     s.writer,
			Start:      plan.Starts[s.name()],
			Buffer:     p.bufferShare(),
			LeaseValid: p.opts.Leader.LeaseValid,
			Monitor:    sinkMonitor{sink: s.name(), observer: p.opts.Observer, status: &p.status, meter: &p.meter},
		})
	}
	return output.NewGroup(options...)
}
