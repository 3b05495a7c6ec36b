package pipeline

import (
	"context"

	"tailrace/pipeline/output"
	"tailrace/pipeline/transform"
)

const (
	// largestCrew is about where the dispatcher's own share of the work becomes the limit.
	largestCrew = 4
	// largestPart bounds a part, and any event in one.
	largestPart = 256 << 10
)

// crew transforms and encodes the parts of a round on several cores. The dispatcher still takes the results one by
// one, in order, and decides all that depends on what came before.
type crew struct {
	outputs   *output.Group
	partBytes int
	// idle has the helpers that are not at work.
	idle chan *transform.Transformer
	// parts are used in turn. With two for each helper, a helper can go on while the dispatcher takes one.
	parts []*part
}

type part struct {
	// done is closed when the rest is set.
	done    chan struct{}
	results transform.Results
	bodies  output.EarlyBodies
	err     error
}

func newCrew(cores, buffer int, opts transform.Options, outputs *output.Group) *crew {
	c := &crew{outputs: outputs, partBytes: min(buffer/256, largestPart)}
	if cores > 1 {
		c.idle = make(chan *transform.Transformer, min(cores, largestCrew))
	}
	for range cap(c.idle) {
		c.idle <- transform.NewHelper(opts)
		c.parts = append(c.parts, new(part), new(part))
	}
	return c
}

// split returns nothing for a round that one core is to do.
func (c *crew) split(round transform.Round) []transform.Round {
	if len(c.parts) == 0 || round.Bytes < 2*c.partBytes {
		return nil
	}
	return round.Split(c.partBytes, largestPart)
}

// apply is transform.Transformer.Apply for the parts of a round.
func (c *crew) apply(ctx context.Context, work []transform.Round, emit func(*transform.Result) error) error {
	ctx, cancel := context.WithCancel(ctx)
	started, taken := 0, 0
	defer func() {
		cancel()
		for ; taken < started; taken++ {
			<-c.parts[taken%len(c.parts)].done
		}
	}()
	for ; taken < len(work); taken++ {
		for ; started < min(taken+len(c.parts), len(work)); started++ {
			c.start(ctx, c.parts[started%len(c.parts)], work[started])
		}
		if err := c.take(c.parts[taken%len(c.parts)], emit); err != nil {
			return err
		}
	}
	return nil
}

func (c *crew) start(ctx context.Context, p *part, work transform.Round) {
	p.done = make(chan struct{})
	go func() {
		defer close(p.done)
		helper := <-c.idle
		defer func() { c.idle <- helper }()
		p.err = helper.Collect(ctx, work, &p.results)
		p.bodies.Clear()
		for i := range p.results.All {
			if result := &p.results.All[i]; result.Publish {
				p.bodies.Encode(&result.Change, c.outputs.Formats())
			}
		}
	}()
}

// take emits a part's results, also those before a failure.
func (c *crew) take(p *part, emit func(*transform.Result) error) error {
	<-p.done
	defer p.results.Clear()
	defer c.outputs.EndOffers()
	for i := range p.results.All {
		result := &p.results.All[i]
		c.outputs.Offer(&result.Change, &p.bodies)
		if err := emit(result); err != nil {
			return err
		}
	}
	return p.err
}
