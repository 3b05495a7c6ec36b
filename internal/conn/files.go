package conn

import (
	"crypto/sha256"
	"os"
	"strings"

	"tailrace/internal/textfile"
)

// Renewed returns what the secret's file holds now. The secret stays as it is if
// it has no file, or that is missing or empty in the middle of a rotation.
func (s Secret) Renewed(path string) Secret {
	if path == "" {
		return s
	}
	text, _ := textfile.Read(path)
	if strings.TrimSpace(text) == "" {
		return s
	}
	return Secret(strings.TrimRight(text, "\r\n"))
}

// Rotation notices changes to certificate and credential files.
type Rotation struct {
	paths  func() []string
	digest [sha256.Size]byte
}

// NewRotation starts from what the files hold now.
func NewRotation(paths func() []string) *Rotation {
	return &Rotation{paths: paths, digest: digestOf(paths())}
}

// Changed reports whether any file differs from the last call.
func (r *Rotation) Changed() bool {
	before := r.digest
	r.digest = digestOf(r.paths())
	return r.digest != before
}

func digestOf(paths []string) [sha256.Size]byte {
	var all []byte
	for _, path := range paths {
		data, _ := os.ReadFile(path) // one that is gone has changed too
		all = append(all, data...)
	}
	return sha256.Sum256(all)
}
