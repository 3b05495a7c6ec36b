package mongo

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"tailrace/internal/conn"
	"tailrace/internal/fault"
)

const (
	codeUnauthorized = 13
	codeAuthFailed   = 18
	// codeAtlas is what Atlas's Free and Flex clusters answer to all that they refuse: a missing privilege, a
	// command or filter that the tier lacks, or a used-up quota.
	codeAtlas = 8000
	// codeNoV2Tokens is how a sharded cluster of 6.0.12 refuses the stage that splits large events.
	codeNoV2Tokens = 6528200
)

// Code returns the server's error code in err, or 0.
func Code(err error) int {
	server, ok := errors.AsType[mongo.ServerError](err)
	if !ok || len(server.ErrorCodes()) == 0 {
		return 0
	}
	return server.ErrorCodes()[0]
}

// Denied reports whether the user is known but lacks a privilege.
func Denied(err error) bool {
	if RefusedByAtlas(err) {
		return atlasDenial.MatchString(err.Error())
	}
	return Code(err) == codeUnauthorized && !wrongCredentials(err)
}

// RefusedByAtlas reports whether a Free or Flex cluster of Atlas has refused a known user's request, for any reason.
func RefusedByAtlas(err error) bool { return Code(err) == codeAtlas && !wrongCredentials(err) }

var (
	atlasDenial = regexp.MustCompile(`(?i)user is not allowed to do action|not authorized`)
	// atlasReason finds the part of Atlas's message that gives the reason, and can quote nothing.
	atlasReason = regexp.MustCompile(`(?i)over your space quota|not (allowed|supported) in this atlas tier`)
)

func wrongCredentials(err error) bool {
	if Code(err) == codeAuthFailed {
		return true
	}
	// A failed handshake may keep the server's answer only as text.
	text := err.Error()
	refused := strings.Contains(text, "AuthenticationFailed") || strings.Contains(text, "bad auth")
	return refused && strings.Contains(text, "auth error")
}

var lastError = regexp.MustCompile(`Last error: ([^}]*?) ?}`)

// noneAnswered matches a topology of whose servers the driver knows nothing yet.
var noneAnswered = regexp.MustCompile(`Servers: \[(\{ Addr: [^,]*, Type: Unknown }, )+]`)

// Explain makes err safe to log. A server's message can quote documents and
// resume tokens, so only its code and name are kept.
func Explain(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || fault.IsFatal(err) {
		return err
	}
	if _, explained := errors.AsType[Answer](err); explained {
		return err
	}
	if Code(err) == 0 {
		if fatal := conn.HandshakeError("MongoDB", "the URI's tls options", err); fatal != nil {
			return fatal
		}
	}
	text := err.Error()
	switch {
	case wrongCredentials(err):
		return fault.Fatalf("MongoDB refused the user name or password").
			Fixf("correct the credentials in the URI, and set authSource to the database that holds the user")
	case strings.Contains(text, "reports wire version"):
		return TooOld("older than this driver can talk to")
	case Code(err) == codeNoV2Tokens:
		return fault.Fatalf("MongoDB is too old to split large events on a sharded cluster (error %d)", codeNoV2Tokens).
			Fixf("upgrade it to 6.0.16 or a later 6.0, or to 7.0 or later")
	case RefusedByAtlas(err) && atlasReason.MatchString(text):
		return AnswerIn(err).Saying(atlasReason.FindString(text))
	case Code(err) != 0:
		return AnswerIn(err)
	case strings.Contains(text, "server selection"):
		if strings.Contains(text, "Type: ReplicaSetWithPrimary") {
			return errors.New("MongoDB has a primary, but no member that answers fits the read preference; " +
				"see readPreference, readPreferenceTags and maxStalenessSeconds in the URI")
		}
		if cause := lastError.FindStringSubmatch(text); cause != nil {
			return fmt.Errorf("cannot reach MongoDB: %s", cause[1])
		}
		if noneAnswered.MatchString(text) {
			return errors.New("cannot reach MongoDB: no server has answered in time")
		}
		return errors.New("MongoDB has no primary at this address: it is starting or holding an election, " +
			"rs.initiate() has not been run, or the URI's replicaSet names a set that the server is not in")
	}
	return fmt.Errorf("MongoDB: %w", err)
}

// TooOld is the error for a server that cannot split large events.
func TooOld(version string) error {
	return fault.Fatalf("MongoDB is too old (%s)", version).
		Fixf("upgrade it to 6.0.9 or a later 6.0, or to 7.0 or later")
}
