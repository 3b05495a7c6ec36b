package snapshot

import (
	"context"
	"fmt"
	"slices"
	"time"

	"tailrace/checkpoint"
	"tailrace/internal/event"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
)

// survey asks a table which collections it has. A restore of MongoDB can take a collection out of the catalog and the
// record at once, and then only the table knows of it. Such a collection gets an empty copy, and so is swept.
type survey struct {
	out *output.Output
	// known is the collections that needed no table to be found.
	known  []event.Namespace
	result chan surveyResult
	stop   func()
}

type surveyResult struct {
	held []event.Namespace
	err  error
}

// stepSurvey reports whether a survey is under way.
func (s *Sweeper) stepSurvey(ctx context.Context) (bool, error) {
	if s.survey == nil {
		if err := s.startSurvey(ctx); err != nil || s.survey == nil {
			return false, err
		}
	}
	if len(s.survey.result) == 0 {
		return true, nil
	}
	done, result := s.survey, <-s.survey.result
	s.survey = nil
	name := done.out.Name()
	if result.err != nil {
		s.retryAt[name] = time.Now().Add(sweepRetry)
		const cause = "the table on the sink %s may keep collections that are gone, as it cannot be read: %w"
		s.opts.OnWait(fmt.Errorf(cause, name, result.err))
		return false, nil //nolint:nilerr // it is reported, and tried again
	}
	var forgotten []string
	for _, ns := range result.held {
		if done.out.TableOf(ns) != nil && done.out.View().Selects(ns) && !slices.Contains(done.known, ns) {
			forgotten = append(forgotten, ns.String())
		}
	}
	return true, s.opts.Checkpoint.Commit(ctx, func(r *checkpoint.Record) {
		if !done.out.HasLeft() {
			r.FinishSurvey(name, forgotten)
		}
	})
}

func (s *Sweeper) startSurvey(ctx context.Context) error {
	record, members := s.opts.Checkpoint.Record(), s.opts.Outputs.Members()
	at := slices.IndexFunc(members, func(out *output.Output) bool {
		return slices.Contains(record.Unsurveyed, out.Name()) && !time.Now().Before(s.retryAt[out.Name()])
	})
	if at < 0 {
		return nil
	}
	known, err := s.opts.ListWatched(ctx, rules.PatternsOf(record.Views[members[at].Name()].Copied.Include))
	if err != nil {
		return err
	}
	table, results := members[at].Table(), make(chan surveyResult, 1)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		var result surveyResult
		if table != nil {
			result.held, result.err = table.Collections(ctx)
		}
		results <- result
	}()
	s.survey = &survey{out: members[at], known: known, result: results, stop: cancel}
	return nil
}

func (s *Sweeper) stopSurvey() {
	if s.survey != nil {
		s.survey.stop()
		<-s.survey.result
		s.survey = nil
	}
}
