package pipeline

import (
	"context"
	"slices"
	"strings"

	"tailrace/internal/fault"
	"tailrace/internal/rules"
	"tailrace/pipeline/output"
)

// checkRoutes refuses a template whose field some events would lack. Without exact images, only the fields of the shard
// key are in every event, and only MongoDB can say which those are.
func (s Settings) checkRoutes(ctx context.Context, sharded bool) error {
	for _, sink := range s.Outputs {
		needsKey := func(c rules.Collection) bool { return len(sink.Routes.NeedInKey(c)) > 0 }
		kinds := sink.View.Kinds()
		first := slices.IndexFunc(kinds, needsKey)
		switch {
		case first < 0:
		case !sharded:
			return lacksImages(sink, kinds[first], sink.Routes.NeedInKey(kinds[first])[0])
		default:
			if err := s.checkShardKeys(ctx, sink); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s Settings) checkShardKeys(ctx context.Context, sink output.Config) error {
	existing, err := s.Source.Catalog.ListNamespaces(ctx, s.Rules.Watch)
	if err != nil {
		return err
	}
	for _, ns := range existing {
		c := sink.View.For(ns)
		paths := sink.Routes.NeedInKey(c)
		if !c.Watched || len(paths) == 0 {
			continue
		}
		shardKey, err := s.Source.Documents.ShardKey(ctx, ns)
		if err != nil {
			return err
		}
		for _, path := range paths {
			holds := func(field string) bool { return strings.HasPrefix(path+".", field+".") }
			if !slices.ContainsFunc(shardKey, holds) {
				return lacksImages(sink, c, path)
			}
		}
	}
	return nil
}

func lacksImages(sink output.Config, c rules.Collection, path string) error {
	return fault.Fatalf("sink.%s: {doc.%s} needs exact images of %s, as that field is not in its documentKey, "+
		"and a delete or an update would not show it", sink.Name, path, c.Namespace).
		Fixf(`set full_document and full_document_before_change to "required" in its [[collection]] and run `+
			`tailrace provision, or set operations = ["insert"]; if the sink is not meant to get that collection, `+
			`list those that it is in [[sink.%s.collection]] entries`, sink.Name)
}
