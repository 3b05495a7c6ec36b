package nats

import (
	"context"
	"fmt"
	"math"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"tailrace/internal/fault"
)

// Account is what is left of a JetStream account's limits, for streams on disk with some number of replicas.
type Account struct {
	section string
	limits  jetstream.AccountLimits
	// streams and reserved are what the account's streams have taken.
	streams  int
	reserved int64
	// copies is how many times a stream's size counts.
	copies int64
}

// Asset is a stream or bucket that Tailrace keeps beside the pipeline's stream. It has no limit on its size, unless the
// account requires one.
type Asset struct {
	// What is its name in a sentence, and Stream its name in JetStream.
	What, Stream string
	Replicas     int
	// Size is the limit that suits it, if it must have one.
	Size int64
}

// leastSize is the smallest limit that an asset is given. It has room for a message and its replacement.
const leastSize = 2 << 20

// Account asks for the limits. The error is fatal if the account may have no stream with so many replicas.
func (n *Conn) Account(ctx context.Context, replicas int) (*Account, error) {
	info, err := n.JS.AccountInfo(ctx)
	if err != nil {
		return nil, n.Explain("look up the account's limits", err)
	}
	return accountOf(info, max(replicas, 1), n.section)
}

// accountOf picks the limits that apply. An account has either one set, against which every replica counts, or a tier
// for each number of replicas, as on Synadia Cloud.
func accountOf(info *jetstream.AccountInfo, replicas int, section string) (*Account, error) {
	tier, copies := info.Tier, int64(replicas)
	if len(info.Tiers) > 0 {
		var found bool
		tier, found = info.Tiers[fmt.Sprint("R", replicas)]
		if !found {
			return nil, fault.Fatalf("the NATS account has no tier for streams with %d replicas", replicas).
				Fixf("%s", inSection(fixTier, section))
		}
		copies = 1
	}
	// Some servers report a reservation without a limit as -1, which the client reads as a huge number.
	reserved := max(int64(tier.ReservedStore), 0)
	return &Account{
		section: section, limits: tier.Limits, streams: tier.Streams, reserved: reserved, copies: copies,
	}, nil
}

// PeekAccount is Account for a preflight. If NATS does not show the limits to this user, it returns an account without
// any, and visible is false.
func (o Options) PeekAccount(ctx context.Context, replicas int) (account *Account, visible bool, err error) {
	var info *jetstream.AccountInfo
	refusal := o.Peek(ctx, func(ctx context.Context, nc *Conn) (err error) {
		info, err = nc.JS.AccountInfo(ctx)
		return err
	})
	if refusal != nil {
		unlimited := &Account{limits: jetstream.AccountLimits{MaxStore: -1}, copies: 1}
		return unlimited, false, nil //nolint:nilerr // visible reports it
	}
	account, err = accountOf(info, max(replicas, 1), o.section())
	return account, true, err
}

// Peek asks for something that Tailrace can do without. It has a connection of its own, as a denied request gets no
// reply and leaves an error on its connection.
func (o Options) Peek(ctx context.Context, ask func(context.Context, *Conn) error) error {
	nc, err := Dial(ctx, o)
	if err != nil {
		return err
	}
	defer nc.Close()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	// Every error that the server sends on a connection is a refusal, so there is nothing to wait for after one.
	nc.Core.SetErrorHandler(func(*nats.Conn, *nats.Subscription, error) { cancel() })
	return ask(ctx, nc)
}

// MaxConsumers returns the most that a stream may have, or zero if there is no limit.
func (a *Account) MaxConsumers(stream jetstream.StreamConfig) int {
	ofAccount, ofStream := max(a.limits.MaxConsumers, 0), max(stream.MaxConsumers, 0)
	if ofAccount == 0 || ofStream == 0 {
		return max(ofAccount, ofStream)
	}
	return min(ofAccount, ofStream)
}

// free returns the largest size that the account's storage has left for one more stream.
func (a *Account) free() int64 {
	if a.limits.MaxStore < 0 {
		return math.MaxInt64
	}
	return max(a.limits.MaxStore-a.reserved, 0) / a.copies
}

// largest returns the largest size that one more stream may have.
func (a *Account) largest() int64 {
	if most := a.limits.StoreMaxStreamBytes; most > 0 {
		return min(most, a.free())
	}
	return a.free()
}

// ReserveStream counts the pipeline's stream, which is still to be created, or fails as the server would.
func (a *Account) ReserveStream(name string, maxBytes int64) error {
	switch {
	case maxBytes <= 0 && a.limits.MaxBytesRequired:
		return fault.Fatalf("the NATS account requires a size for the stream %s", name).
			Fixf("set %s.max_bytes%s", a.section, a.suggestion())
	case maxBytes > a.largest():
		return fault.Fatalf("%s.max_bytes is %s, and the NATS account has room for a stream of %s",
			a.section, size(maxBytes), size(a.largest())).
			Fixf("lower %s.max_bytes%s", a.section, a.suggestion())
	}
	return a.reserve("the stream "+name, maxBytes)
}

// suggestion names a size for the pipeline's stream that leaves room for the assets.
func (a *Account) suggestion() string {
	mebibytes := min(a.largest(), a.free()/2, 1<<30) >> 20
	if mebibytes == 0 {
		return ", and give the account more storage"
	}
	return fmt.Sprintf(`, for example to "%dMiB"`, mebibytes)
}

// Reserve counts an asset that is still to be created, and returns the limit to give it. That is zero for none. An
// asset takes at most half of the storage that is left, so that there is some for the next.
func (a *Account) Reserve(asset Asset) (maxBytes int64, err error) {
	if a.limits.MaxBytesRequired {
		maxBytes = min(asset.Size, a.largest(), a.free()/2)
		if a.free()/2 < leastSize {
			return 0, fault.Fatalf("the NATS account requires a size for %s, and has only %s of storage left",
				asset.What, size(a.free())).
				Fixf(`lower %s.max_bytes and run "tailrace provision --yes", or give the account more storage`,
					a.section)
		}
	}
	return maxBytes, a.reserve(asset.What, maxBytes)
}

// Resize counts a change to the size of a stream that exists, or fails as the server would.
func (a *Account) Resize(name string, from, to int64) error {
	a.streams--
	a.reserved -= max(from, 0) * a.copies
	return a.ReserveStream(name, to)
}

func (a *Account) reserve(what string, maxBytes int64) error {
	if most := a.limits.MaxStreams; most > 0 && a.streams >= most {
		return fault.Fatalf("the NATS account may have %d streams and buckets, which leaves none for %s", most, what).
			Fixf("%s", fixStreams)
	}
	a.streams++
	a.reserved += max(maxBytes, 0) * a.copies
	return nil
}

// Create calls create without a limit on the size and, if the account requires one, again with one. The account is
// not asked first, as most require none and the user may lack the permission to ask.
func (n *Conn) Create(ctx context.Context, asset Asset, create func(maxBytes int64) error) error {
	err := create(0)
	if JetStreamCode(err) != codeSizeRequired {
		return n.CreationError(asset.What, err)
	}
	account, err := n.Account(ctx, asset.Replicas)
	if err != nil {
		return err
	}
	maxBytes, err := account.Reserve(asset)
	if err != nil {
		return err
	}
	return n.CreationError(asset.What, create(maxBytes))
}

// SizeFlag returns the words that give an asset's size to the nats command, if it has one.
func SizeFlag(flag string, maxBytes int64) []string {
	if maxBytes == 0 {
		return nil
	}
	return []string{flag, strconv.FormatInt(maxBytes, 10)}
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
