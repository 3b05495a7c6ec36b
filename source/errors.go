package source

import (
	"context"
	"errors"

	"tailrace/internal/conn"
	"tailrace/internal/event"
)

var errSilent = errors.New("MongoDB's change stream did not answer in time")

const (
	codeInvalidNamespace   = 73
	codeCappedPositionLost = 136
	codeOnView             = 166
	codeHistoryLost        = 286
	codeObjectTooLarge     = 10334
	codeUnknownStage       = 40324
	codeNoReplication      = 40573
	codeFieldTooLarge      = 7182500
)

// explain turns an error of the stream into one that is safe to log, and
// fatal if trying again cannot help.
func (s *Source) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	scope := s.opts.Rules.Scope()
	if conn.MongoDenied(err) {
		return denied(scope)
	}
	switch code := conn.MongoCode(err); code {
	case codeHistoryLost, codeCappedPositionLost:
		return event.ErrHistoryLost
	case codeOnView:
		return event.Fatalf("%s is a view or a time-series collection, which MongoDB cannot watch", scope).
			Fixf("watch an ordinary collection, such as the one behind the view")
	case codeInvalidNamespace:
		return event.Fatalf("MongoDB does not accept the watched namespace").Fixf("correct the collection's name")
	case codeUnknownStage:
		return conn.MongoTooOld("it cannot split large events")
	case codeNoReplication:
		return errStandalone
	case codeFieldTooLarge, codeObjectTooLarge:
		return event.Fatalf("the next change has a field over 16 MB, which MongoDB cannot send (error %d)", code).
			Fixf(`run with "update" left out of that collection's operations until the position has passed it`)
	}
	return conn.MongoError(err)
}

var errStandalone = event.Fatalf("MongoDB is a standalone server, which has no change streams").
	Fixf("restart mongod with --replSet rs0 and run rs.initiate(); a replica set of one member is enough")

func denied(scope event.Namespace) error {
	const lacks = "the MongoDB user lacks the find and changeStream privileges on "
	if scope.DB == "" {
		return event.Fatalf(lacks + "all databases, which one stream over several databases needs").
			Fixf(`grant it {role: "readAnyDatabase", db: "admin"}, or run one pipeline for each database`)
	}
	what := "the collection " + scope.String()
	if scope.Collection == "" {
		what = "the database " + scope.DB
	}
	return event.Fatalf(lacks+"%s", what).Fixf(`put a user in source.uri, and grant it {role: "read", db: %q}`, scope.DB)
}
