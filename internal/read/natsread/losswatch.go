package natsread

// lossWatch follows a reader's place in a stream that may be losing its oldest messages.
//
// The server moves a consumer past removed messages without a word, and a filtered consumer sees gaps in the sequence
// anyway. So a gap proves nothing, and the reader's place is compared with the stream's first sequence instead.
type lossWatch struct {
	// at is the last sequence that was read or passed.
	at uint64
	// safe is the last sequence up to which nothing can have been lost.
	safe uint64
}

func (w *lossWatch) read(sequence uint64) {
	if w.safe == w.at && sequence == w.at+1 {
		w.safe = sequence
	}
	w.at = sequence
}

// checked notes that the stream still had all after safe. If the reader has handled all that its consumer has for it,
// it moves to the stream's end, and checked reports whether that was a step.
func (w *lossWatch) checked(bounds Bounds, caughtUp bool) (passed bool) {
	passed = caughtUp && bounds.Last > w.at
	if passed {
		w.at = bounds.Last
	}
	w.safe = w.at
	return passed
}
