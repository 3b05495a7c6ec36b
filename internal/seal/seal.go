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
	for i, secret := range append([]string{current}, previous...) {
		if secret == "" {
			continue
		}
		// The secret itself keys the hashes that consumers see, of values that
		// anyone may choose. As HKDF's input, and not its salt, it shares nothing
		// with them.
		derived, err := hkdf.Key(sha256.New, []byte(secret), nil, "tailrace position", fingerprintSize+chacha20poly1305.KeySize)
		if err != nil {
			return Keyring{}, err
		}
		aead, err := chacha20poly1305.NewX(derived[fingerprintSize:])
		if err != nil {
			return Keyring{}, err
		}
		k.all = append(k.all, &key{secret: []byte(secret), fingerprint: string(derived[:fingerprintSize]), aead: aead})
		if i == 0 {
			k.current = k.all[0]
		}
	}
	return k, nil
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

// Has reports whether a fingerprint is that of any of the keys.
func (k Keyring) Has(fingerprint string) bool {
	raw, _ := hex.DecodeString(fingerprint)
	return k.find(string(raw)) != nil
}

func (k Keyring) find(fingerprint string) *key {
	if i := slices.IndexFunc(k.all, func(key *key) bool { return key.fingerprint == fingerprint }); i >= 0 {
		return k.all[i]
	}
	return nil
}

// Seal returns p with its token encrypted. The result is only for storing: it
// does not compare.
func (k Keyring) Seal(p event.Position) event.Position {
	if !k.Seals() || p.Token == "" {
		return p
	}
	nonce := make([]byte, chacha20poly1305.NonceSizeX)
	_, _ = rand.Read(nonce) // never fails
	header := slices.Concat([]byte{sealedTag}, []byte(k.current.fingerprint), nonce)
	p.Token = event.Token(k.current.aead.Seal(header, nonce, []byte(p.Token), []byte(p.Time.Hex())))
	return p
}

// Open undoes Seal, and passes a position that was never sealed. With an error
// it returns the zero position.
func (k Keyring) Open(p event.Position) (event.Position, error) {
	sealed := []byte(p.Token)
	if len(sealed) < headerSize || sealed[0] != sealedTag {
		return p, nil
	}
	key := k.find(string(sealed[1 : 1+fingerprintSize]))
	if key == nil {
		return event.Position{}, errors.New("it was sealed with another key")
	}
	token, err := key.aead.Open(nil, sealed[1+fingerprintSize:headerSize], sealed[headerSize:], []byte(p.Time.Hex()))
	if err != nil {
		return event.Position{}, err
	}
	p.Token = event.Token(token)
	return p, nil
}

// WrongKey is the error for something that no key of the ring opens.
func WrongKey(what string) error {
	return event.Fatalf("%s was sealed with a redaction key that is not configured", what).
		Fixf("set redaction.key to that key, or add that key to redaction.previous_keys")
}
