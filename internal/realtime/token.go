package realtime

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"tailrace/internal/event"
	"tailrace/internal/message"
	"tailrace/internal/rules"
	"tailrace/internal/seal"
)

// grantsClaim maps each collection or pattern to the values that its holder may see.
const grantsClaim = "tailrace"

// token is a JWT whose signature and times have been checked.
type token struct {
	digest tokenDigest
	// It was issued at some time from issued to issuedBy.
	issued, issuedBy, expires time.Time
	// presented is when it came with its request. isAhead says that its iat was later still.
	presented time.Time
	isAhead   bool
	grants    message.Document
	// subjects are the session, the user and so on, as the revoking collections name them.
	subjects []subject
}

// tokenDigest is of what is signed, as some signatures can be rewritten.
type tokenDigest [sha256.Size]byte

// longAgo is when a token without iat counts as issued.
var longAgo = time.Unix(24*60*60, 0)

// clockLeeway is how far the issuer's clock may be ahead.
const clockLeeway = 30 * time.Second

// verifier checks tokens, with a shared secret or with published keys.
type verifier struct {
	revokers []Revoker
	// hashKeys are those with which the pipeline hashes values.
	hashKeys seal.Keyring
	key      jwt.Keyfunc
	parser   *jwt.Parser
}

var (
	secretMethods    = []string{"HS256", "HS384", "HS512"}
	publicKeyMethods = []string{
		"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA",
	}
)

func newVerifier(opts Access, revokers []Revoker, keys *keySet) *verifier {
	v := &verifier{revokers: revokers, hashKeys: opts.Keys}
	v.key = func(*jwt.Token) (any, error) { return []byte(opts.Secret()), nil }
	methods := secretMethods
	if keys != nil {
		v.key = keys.find
		methods = publicKeyMethods
	}
	checks := []jwt.ParserOption{
		jwt.WithValidMethods(methods),
		jwt.WithExpirationRequired(),
		jwt.WithLeeway(clockLeeway),
		jwt.WithJSONNumber(),
		jwt.WithIssuer(opts.Issuer),
	}
	if opts.Audience != "" {
		checks = append(checks, jwt.WithAudience(opts.Audience))
	}
	v.parser = jwt.NewParser(checks...)
	return v
}

func (v *verifier) verify(text string) (*token, error) {
	claims := jwt.MapClaims{}
	if _, err := v.parser.ParseWithClaims(text, claims, v.key); err != nil {
		return nil, err
	}
	t := &token{digest: sha256.Sum256([]byte(text[:strings.LastIndex(text, ".")]))}
	if expires, _ := claims.GetExpirationTime(); expires != nil {
		t.expires = expires.Time
	}
	if !time.Now().Before(t.expires) {
		return nil, jwt.ErrTokenExpired // for which there is no leeway
	}
	encoded, _ := json.Marshal(claims) // it came from JSON
	value, _ := message.ParseValue(encoded)
	plain, _ := value.(message.Document)
	t.grants, _ = plain[grantsClaim].(message.Document)
	if err := t.setIssueTimes(plain["iat"], time.Now()); err != nil && len(v.revokers) > 0 {
		return nil, err
	}
	for rule, r := range v.revokers {
		ids, err := v.idsOf(plain[r.Claim])
		if err != nil {
			return nil, fmt.Errorf("the claim %s, by which the token can be revoked, %w", r.Claim, err)
		}
		for _, id := range append(ids, "") {
			t.subjects = append(t.subjects, subject{rule: rule, id: id})
		}
	}
	return t, nil
}

var errIssuedAhead = errors.New(
	"the token's iat is in the future, so no change could revoke it; iat is in seconds, such as Date.now() / 1000",
)

// setIssueTimes sets the bounds that an iat gives for a token that is being presented now.
func (t *token) setIssueTimes(iat message.Value, now time.Time) error {
	t.presented = now
	seconds, precision := 0.0, time.Duration(0)
	switch number := iat.(type) {
	case int64:
		seconds, precision = float64(number), time.Second
	case float64:
		seconds, precision = number, time.Millisecond
	}
	if seconds > float64(now.Add(clockLeeway).Unix()) {
		return errIssuedAhead
	}
	from := later(time.UnixMilli(int64(math.Round(seconds*1000))), longAgo)
	t.issued = earlier(from, now)
	t.issuedBy = earlier(from.Add(precision), now)
	t.isAhead = from.After(now)
	return nil
}

func (t *token) lacksIssueTime() bool { return t.issued.Equal(longAgo) }

// idsOf returns the keys under which an event may name what a claim does, which is one value or a list.
func (v *verifier) idsOf(claim message.Value) (ids []string, err error) {
	if claim == nil {
		return nil, errors.New("is missing")
	}
	values, isList := claim.([]message.Value)
	if !isList {
		values = []message.Value{claim}
	}
	for _, value := range values {
		key, plain := keyOf(value)
		if value == nil || !plain {
			return nil, errors.New("must be a string or a number, or a list of them")
		}
		ids = append(append(ids, key), v.otherKeys(value)...)
	}
	return ids, nil
}

// otherKeys returns the further keys under which an event may name the document of a claim: as a number, and hashed, as
// the collection's rules may hash its ids.
func (v *verifier) otherKeys(claim message.Value) (keys []string) {
	for _, id := range possibleIDs(claim) {
		if n, isNumber := id.AsInt64OK(); isNumber {
			key, _ := keyOf(n)
			keys = append(keys, key)
		}
		if v.hashKeys.Seals() {
			digest := seal.Digest(nil, v.hashKeys.NewMAC(), id)
			key, _ := keyOf(hex.EncodeToString(digest))
			keys = append(keys, key)
		}
	}
	return keys
}

// possibleIDs returns each _id that a claim can stand for.
func possibleIDs(claim message.Value) []bsoncore.Value {
	text := fmt.Sprint(claim)
	all := []bsoncore.Value{{Type: bsoncore.TypeString, Data: bsoncore.AppendString(nil, text)}}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		all = append(all, bsoncore.Value{Type: bsoncore.TypeInt64, Data: bsoncore.AppendInt64(nil, n)})
	}
	raw, err := hex.DecodeString(strings.ReplaceAll(text, "-", ""))
	if err != nil {
		return all
	}
	const (
		objectIDBytes = 12
		uuidBytes     = 16
		uuidSubtype   = 4
	)
	switch len(raw) {
	case objectIDBytes:
		all = append(all, bsoncore.Value{Type: bsoncore.TypeObjectID, Data: raw})
	case uuidBytes:
		all = append(all, bsoncore.Value{Type: bsoncore.TypeBinary, Data: bsoncore.AppendBinary(nil, uuidSubtype, raw)})
	}
	return all
}

var errNotGranted = errors.New("the token does not name it")

// grant returns what the token allows in a collection. Its own name goes before any pattern.
func (t *token) grant(ns event.Namespace) (allowedKeys, error) {
	var matching []string
	for name := range t.grants {
		if rules.PatternOf(name).Match(ns) {
			matching = append(matching, name)
		}
	}
	if slices.Contains(matching, ns.String()) {
		matching = []string{ns.String()}
	}
	switch len(matching) {
	case 0:
		return nil, errNotGranted
	case 1:
		return parseGrant(t.grants[matching[0]])
	}
	return nil, errors.New("several patterns of the token match it")
}
