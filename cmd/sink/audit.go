package main

import (
	"bytes"
	"cmp"

	"github.com/spf13/cobra"

	"chsink/pipeline"
)

func newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "audit --config FILE [--mapping NAME] --from PLACE --to PLACE",
		Short: "Read a range again, and account for every offset in it",
		Long: "Read a range again, and account for every offset in it: rows, a dead letter, filtered,\n" +
			"a tombstone, missing or repeated. The tables need columns for the topic, the partition\n" +
			"and the offset. Writes nothing without --repair. Exits 1 if a message is missing or repeated.\n" +
			"The last line says whether every offset could be judged.",
		Args: onlyFlags("mapping"),
	}
	var options pipeline.AuditOptions
	from, to := rangeFlags(cmd)
	cmd.Flags().StringVarP(&options.Mapping, "mapping", "m", "", "the mapping's `name`, if there are several")
	cmd.Flags().BoolVar(&options.JSON, "json", false, "print the report as one line of JSON")
	cmd.Flags().BoolVar(&options.Repair, "repair", false, "insert the rows that are missing")

	return withPipeline(cmd, func(p *pipeline.Pipeline, _ []string) error {
		bar := newProgressBar()
		options.From, options.To, options.Progress = from.start, to.start, bar.draw

		// The report waits for the bar to end.
		var report bytes.Buffer
		err := p.Audit(cmd.Context(), options, &report)
		bar.end()

		_, writeErr := report.WriteTo(cmd.OutOrStdout())
		return cmp.Or(err, writeErr)
	})
}
