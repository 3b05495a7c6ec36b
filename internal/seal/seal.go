// Package seal holds the redaction keys, and encrypts the tokens in positions
// with them, as a token spells out its document's _id and shard key.
package seal

import (
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"hash"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"

	"tailrace/internal/event"
	"tailrace/internal/fault"
)

// MinKeyBytes is the length of the shortest key.
const MinKeyBytes = 32

// A sealed token is this tag, with which no plain one starts, then the key's
// fingerprint, a random nonce, and the token under XChaCha20-Poly1305.
const (
	sealedTag       = 0x01
	fingerprintSize = 8
	headerSize      = 1 + fingerprintSize + chacha20poly1305.NonceSizeX
)

// Keyring is the current key and those before it. The zero value has none, and
// seals nothing.
type Keyring struct {
	current *key
	all     []*key
}

type key struct {
	secret      []byte
	fingerprint string
	aead        cipher.AEAD
}

// NewKeyring derives the keys. current may be empty, to stop sealing.
func NewKeyring(current string, previous ...string) (Keyring, error) {
	var k Keyring
	for _, secret := range append([]string{current}, previous...) {
		if secret == "" {
			continue
		}
		derived, err := deriveKey([]byte(secret))
		if err != nil {
			return Keyring{}, err
		}
		k.all = append(k.all, derived)
	}
	if current != "" {
		k.current = k.all[0]
	}
	return k, nil
}

// deriveKey makes a fingerprint and a cipher from a secret. The secret itself keys
// the hashes that consumers see, of values that anyone may choose. As HKDF's input,
// and not its salt, it shares nothing with those hashes.
func deriveKey(secret []byte) (*key, error) {
	derived, err := hkdf.Key(sha256.New, secret, nil, "tailrace position", fingerprintSize+chacha20poly1305.KeySize)
	if err != nil {
		return nil, err
	}
	aead, err := chacha20poly1305.NewX(derived[fingerprintSize:])
	if err != nil {
		return nil, err
	}
	return &key{secret: secret, fingerprint: string(derived[:fingerprintSize]), aead: aead}, nil
}

// Seals reports whether there is a current key.
func (k Keyring) Seals() bool { return k.current != nil }

// NewMAC returns HMAC-SHA-256 under the current key, or nil if there is none.
func (k Keyring) NewMAC() hash.Hash {
	if !k.Seals() {
		return nil
	}
	return hmac.New(sha256.New, k.current.secret)
}

// Fingerprint names the current key, and is empty if there is none.
func (k Keyring) Fingerprint() string {
	if !k.Seals() {
		return ""
	}
	return hex.EncodeToString([]byte(k.current.fingerprint))
}

// Each returns a ring for each of the keys, with that one as its current key.
func (k Keyring) Each() (rings []Keyring) {
	for _, key := range k.all {
		rings = append(rings, Keyring{current: key, all: k.all})
	}
	return rings
}

// Has reports whether a fingerprint is that of any of the keys.
func (k Keyring) Has(fingerprint string) bool { return k.Only(fingerprint).Seals() }

func (k Keyring) find(fingerprint string) *key {
	for _, key := range k.all {
		if key.fingerprint == fingerprint {
			return key
		}
	}
	return nil
}

// Only returns the ring whose current key has the fingerprint. It seals nothing
// if there is no such key.
func (k Keyring) Only(fingerprint string) Keyring {
	raw, _ := hex.DecodeString(fingerprint)
	k.current = k.find(string(raw))
	return k
}

// Seal returns p with its token encrypted. The result is only for storing: it
// does not compare.
func (k Keyring) Seal(p event.Position) event.Position {
	if k.Seals() && p.Token != "" {
		p.Token = event.Token(k.seal([]byte(p.Token), p.Time.Hex()))
	}
	return p
}

// Open undoes Seal, and passes a position that was never sealed. With an error
// it returns the zero position.
func (k Keyring) Open(p event.Position) (event.Position, error) {
	if len(p.Token) < headerSize || p.Token[0] != sealedTag {
		return p, nil
	}
	token, err := k.open([]byte(p.Token), p.Time.Hex())
	if err != nil {
		return event.Position{}, err
	}
	p.Token = event.Token(token)
	return p, nil
}

// SealBytes encrypts data, if there is a current key.
func (k Keyring) SealBytes(data []byte) []byte {
	if !k.Seals() || len(data) == 0 {
		return data
	}
	return k.seal(data, "")
}

// OpenBytes undoes SealBytes, given a ring with the same current key.
func (k Keyring) OpenBytes(data []byte) ([]byte, error) {
	if !k.Seals() || len(data) == 0 {
		return data, nil
	}
	return k.open(data, "")
}

// seal encrypts plain, so that it opens only with the same context. A token's
// context is its time, which keeps it from being moved to another position.
func (k Keyring) seal(plain []byte, context string) []byte {
	nonce := make([]byte, chacha20poly1305.NonceSizeX)
	_, _ = rand.Read(nonce) // never fails
	header := slices.Concat([]byte{sealedTag}, []byte(k.current.fingerprint), nonce)
	return k.current.aead.Seal(header, nonce, plain, []byte(context))
}

var errOtherKey = errors.New("it was sealed with another key")

func (k Keyring) open(sealed []byte, context string) ([]byte, error) {
	if len(sealed) < headerSize {
		return nil, errOtherKey
	}
	const nonceStart = 1 + fingerprintSize
	key := k.find(string(sealed[1:nonceStart]))
	if key == nil {
		return nil, errOtherKey
	}
	return key.aead.Open(nil, sealed[nonceStart:headerSize], sealed[headerSize:], []byte(context))
}

// WrongKey is the error for something that no key of the ring opens.
func WrongKey(what string) error {
	return fault.Fatalf("%s was sealed with a redaction key that is not configured", what).
		Fixf("set redaction.key to that key, or add that key to redaction.previous_keys")
}
