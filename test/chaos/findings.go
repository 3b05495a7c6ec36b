package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// findings has what each validator has objected to.
type findings map[string][]string

func (f findings) add(validator, format string, args ...any) {
	f[validator] = append(f[validator], fmt.Sprintf(format, args...))
}

// verdict prints the findings. In a run that is broken on purpose, each validator must have one,
// and those of the messages one for each broker.
func (f findings) verdict(s settings) (err error) {
	validators := []string{lost, repeated, reordered, leaked, rowsRight, endsUpRight, stalled}
	// Sabotage spoils no lookup, so that validator has a test of its own.
	if !s.images && !s.broken {
		validators = append(validators, lookupsRight)
	}
	for _, validator := range validators {
		all := f[validator]
		if len(all) == 0 {
			fmt.Printf("%s: holds\n", validator)
		} else {
			first := strings.Join(all[:min(len(all), 3)], "\n    ")
			fmt.Printf("%s: FAILS %d times\n    %s\n", validator, len(all), first)
		}
		if s.broken && !f.noticed(validator) || !s.broken && len(all) > 0 {
			err = errors.New("the run did not end as it should")
		}
	}
	return err
}

// noticed reports whether a validator has objected wherever sabotage gives it cause.
func (f findings) noticed(validator string) bool {
	if validator == stalled {
		return len(f[validator]) > 0
	}
	about := func(where string) bool {
		return slices.ContainsFunc(f[validator], func(text string) bool { return strings.HasPrefix(text, where+" ") })
	}
	if validator == leaked && (!about("routed") || !about("the topic "+abortedTopic)) {
		return false
	}
	return about("nats") && about("kafka")
}
