package ops

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Text is the report for a person.
func (r Report) Text() string {
	var out strings.Builder
	if e := r.Explanation; e != nil {
		out.WriteString("Pipeline, one stage on each line:\n")
		for _, stage := range e.Pipeline {
			fmt.Fprintf(&out, "  %s\n", stage)
		}
		table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
		rows := []string{"\nCollection\tRule\tEnforced in"}
		for _, rule := range e.Rules {
			rows = append(rows, rule.Collection+"\t"+rule.Rule+"\t"+rule.Where)
		}
		_, _ = fmt.Fprint(table, strings.Join(rows, "\n"), "\n\n") // a Builder cannot fail
		_ = table.Flush()
	}
	for _, sample := range r.Samples {
		fmt.Fprintf(&out, "%s, as it would be published:\n", sample.Collection)
		for _, event := range sample.Events {
			fmt.Fprintf(&out, "  %s\n", event)
		}
		if len(sample.Events) == 0 {
			out.WriteString("  no documents\n")
		}
		out.WriteString("\n")
	}
	for _, warning := range r.Warnings {
		fmt.Fprintln(&out, "warning:", warning)
	}
	for _, err := range r.Errors {
		fmt.Fprintln(&out, "error:", err)
	}
	if len(r.Errors) == 0 {
		out.WriteString("The configuration is valid, and MongoDB accepts its stream.\n")
	}
	return out.String()
}
