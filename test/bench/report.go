package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

type result struct {
	name   string
	drains []drained
	delays []delays
}

func median[T any](samples []T, figure func(T) float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	values := make([]float64, len(samples))
	for i, sample := range samples {
		values[i] = figure(sample)
	}
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func (r result) rate() float64 { return median(r.drains, func(d drained) float64 { return d.rate }) }

func report(s settings, b backlog, results []result) error {
	rateOf := func(name string) float64 {
		if i := slices.IndexFunc(results, func(r result) bool { return r.name == name }); i >= 0 {
			return results[i].rate()
		}
		return 0
	}
	lines := [][]string{{
		"", "events/s", "× bare", "CPU µs/event", "broker µs", "MongoDB µs",
		"stored bytes", "peak MiB", "first ms", "median ms", "p99 ms",
	}}
	for _, r := range results {
		lines = append(lines, []string{
			r.name,
			cell("%.0f", r.rate()),
			ratio(r.rate(), rateOf(bareCursor)),
			cell("%.1f", median(r.drains, func(d drained) float64 { return d.cpuMicros })),
			cell("%.1f", median(r.drains, func(d drained) float64 { return d.brokerMicros })),
			cell("%.1f", median(r.drains, func(d drained) float64 { return d.mongoMicros })),
			cell("%.0f", median(r.drains, func(d drained) float64 { return d.storedBytes })),
			cell("%.0f", median(r.drains, func(d drained) float64 { return d.peakMiB })),
			cell("%.0f", median(r.drains, func(d drained) float64 { return d.firstMillis })),
			cell("%.2f", median(r.delays, func(d delays) float64 { return d.median })),
			cell("%.2f", median(r.delays, func(d delays) float64 { return d.p99 })),
		})
	}
	return printTable(
		fmt.Sprintf("%s: %d events of %d bytes on %d cores, median of %d rounds; delay at up to %d writes/s",
			b.Collection, b.Events, b.eventBytes, runtime.NumCPU(), s.rounds, writesPerSecond),
		lines,
	)
}

func printTable(title string, lines [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	text := []string{"", title, ""}
	for _, line := range lines {
		text = append(text, strings.Join(line, "\t"))
	}
	if _, err := fmt.Fprintln(table, strings.Join(text, "\n")); err != nil {
		return err
	}
	return table.Flush()
}

// cell shows a figure that was not measured as a dash.
func cell(format string, value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf(format, value)
}

func ratio(value, base float64) string {
	if base == 0 {
		return "-"
	}
	return cell("%.2f", value/base)
}

// percentile sorts the values.
func percentile(values []float64, percent int) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[min(len(values)*percent/100, len(values)-1)]
}
