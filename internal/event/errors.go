package event

import (
	"errors"
	"fmt"
)

// FatalError is a fault that needs a person. Every other error is taken for a
// passing one, and the work is tried again.
type FatalError struct {
	Cause string
	Fix   string
}

func (e *FatalError) Error() string { return e.Cause + ". To fix: " + e.Fix }

// Fatalf describes a fault that needs a person. Call Fixf on the result.
func Fatalf(format string, args ...any) Cause { return Cause(fmt.Sprintf(format, args...)) }

// Cause is the first half of a FatalError.
type Cause string

// Fixf completes the error with what the person should do.
func (c Cause) Fixf(format string, args ...any) error {
	return &FatalError{Cause: string(c), Fix: fmt.Sprintf(format, args...)}
}

// IsFatal reports whether err needs a person.
func IsFatal(err error) bool {
	var fatal *FatalError
	return errors.As(err, &fatal)
}

// ErrHistoryLost says that the oplog no longer reaches back to the position.
var ErrHistoryLost = errors.New("the oplog no longer holds the position")

// ErrTooMuch says that a Lookup or a PageRequest must ask for fewer documents.
var ErrTooMuch = errors.New("the documents are too large to read together")

// ErrNotYet says that MongoDB cannot show a collection as it was at the stream's
// position, and will at a later one.
var ErrNotYet = errors.New("MongoDB cannot show the collection as it was at the stream's position")
