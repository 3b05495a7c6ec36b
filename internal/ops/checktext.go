package ops

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"

	"tailrace/internal/logging"
)

// Text is the report for a person.
func (r Report) Text() string {
	var out strings.Builder
	if r.Explanation != nil {
		r.Explanation.write(&out)
	}
	for _, sample := range r.Samples {
		sample.write(&out)
	}
	for _, proposed := range r.Schemas {
		var indented bytes.Buffer
		_ = json.Indent(&indented, proposed.Schema, "", "  ") // it was made as JSON
		fmt.Fprintf(&out, "An Avro schema for %s on %s:\n%s\n\n",
			logging.Printable(proposed.Collection), proposed.Sink, &indented)
	}
	writeFindings(&out, "ok:", r.Facts)
	writeFindings(&out, "warning:", r.Warnings)
	writeFindings(&out, "error:", r.Errors)
	fmt.Fprintf(&out, "\nThe least MongoDB role that works, for mongosh:\n  %s\n\n", r.Role)
	if len(r.Errors) == 0 {
		out.WriteString("The pipeline can run.\n")
	} else {
		out.WriteString("The pipeline cannot run until the errors are fixed.\n")
	}
	return out.String()
}

func (e *Explanation) write(out *strings.Builder) {
	out.WriteString("Pipeline, one stage on each line:\n")
	for _, stage := range e.Pipeline {
		fmt.Fprintf(out, "  %s\n", stage)
	}
	rows := []string{"\nCollection\tRule\tEnforced in"}
	for _, rule := range e.Rules {
		rows = append(rows, rule.Collection+"\t"+rule.Rule+"\t"+rule.Where)
	}
	writeTable(out, rows)
	rows = []string{"Sink\tCollection\tGoes to\tKey\tHeaders\tOperations\tAlso hidden, by the sidecar"}
	for _, r := range e.Routes {
		rows = append(rows, strings.Join([]string{
			r.Sink, r.Collection, r.Destination, r.Key, strings.Join(r.Headers, ", "), fmt.Sprint(r.Operations),
			strings.Join(r.Hidden, "; "),
		}, "\t"))
	}
	if len(e.Routes) > 0 {
		writeTable(out, rows)
	}
}

func writeTable(out *strings.Builder, rows []string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(table, strings.Join(rows, "\n"), "\n\n") // a Builder cannot fail
	_ = table.Flush()
}

func (s Sample) title() string {
	if s.Sink == "" {
		return s.Collection
	}
	return s.Collection + " on the sink " + s.Sink
}

func (s Sample) write(out *strings.Builder) {
	fmt.Fprintf(out, "%s, as it would be published:\n", s.title())
	for _, event := range s.Events {
		fmt.Fprintf(out, "  %s\n", event)
	}
	if len(s.Events) == 0 {
		out.WriteString("  no documents\n")
	}
	out.WriteString("\n")
}

func writeFindings(out *strings.Builder, label string, findings []string) {
	for _, finding := range findings {
		fmt.Fprintln(out, label, logging.Printable(finding))
	}
}
