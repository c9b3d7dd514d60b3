package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"chsink/pipeline"
)

func newBackfillCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backfill --config FILE [--mapping NAME] --from PLACE --to PLACE [--table TABLE]",
		Short: "Load a range of a mapping's topics, and exit",
		Long: "Load a range of a mapping's topics beside the daemon, in a consumer group of its own.\n" +
			"Exits 0 when all of it is confirmed. Run again with the same arguments, it goes on where it was.\n\n" +
			"The rows that the daemon stores of the same range, in the same table, are then there twice.",
		Args: onlyFlags("mapping", "table", "run"),
	}
	request, flags := pipeline.Backfill{}, cmd.Flags()
	flags.StringVarP(&request.Mapping, "mapping", "m", "", "the mapping's `name`, if there are several")
	flags.StringVar(&request.Table, "table", "", "fill this `table` instead of the mapping's own, and none of its routes'")
	flags.StringVar(&request.Run, "run", "", "any `name`; a new one loads a range anew that the same arguments have loaded before")
	from, to := rangeFlags(cmd)

	return withPipeline(cmd, func(p *pipeline.Pipeline, _ []string) error {
		bar := newProgressBar()
		request.From, request.To = from.text, to.text
		request.Progress = func(done, total int64, waitingFor string) {
			bar.wait(waitingFor)
			bar.draw(done, total)
		}
		counts, err := p.Backfill(cmd.Context(), request, cmd.OutOrStdout())
		bar.end()

		if err == nil || !bar.began.IsZero() {
			printBackfill(cmd.OutOrStdout(), counts)
		}
		return err
	})
}

// printBackfill prints what this run has confirmed, and the rarer counts only if they are not 0.
func printBackfill(out io.Writer, c pipeline.Counts) {
	fmt.Fprintf(out, "%d message(s): %d row(s), %d dead letter(s), %d filtered, %d lost", c.Messages, c.Rows, c.DeadLetters, c.Filtered, c.Lost)
	printIfAny := func(count int64, what string) {
		if count > 0 {
			fmt.Fprintf(out, ", %d %s", count, what)
		}
	}
	printIfAny(c.Tombstones, "tombstone(s)")
	printIfAny(c.Dropped, "dropped")
	printIfAny(c.PossibleDuplicates, "row(s) possibly stored twice")
	fmt.Fprintln(out)
}
