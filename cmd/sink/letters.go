package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"chsink/internal/config"
	"chsink/internal/printable"
	"chsink/pipeline"
)

// moment is a flag that takes a time, or how long ago it was.
type moment struct{ at *time.Time }

func (moment) Type() string { return "time" }

func (moment) String() string { return "" }

func (m moment) Set(text string) error {
	ago, err := config.ParseDuration(text)
	if err == nil {
		*m.at = time.Now().Add(-ago)
		return nil
	}
	if errors.Is(err, config.ErrMixedDays) {
		return err
	}

	if err := m.at.UnmarshalText([]byte(text)); err != nil {
		return errors.New("write a time like 2025-03-04T05:06:07Z, or how long ago, like 2h or 7d")
	}
	return nil
}

// selectionFlags gives a command the flags that pick dead letters. limit is the default of --limit.
func selectionFlags(cmd *cobra.Command, limit int) *pipeline.Selection {
	s, flags := &pipeline.Selection{}, cmd.Flags()
	flags.StringVarP(&s.Mapping, "mapping", "m", "", "only this mapping's")
	flags.StringVar(&s.Topic, "topic", "", "only this topic's")
	flags.StringVar(&s.Partition, "partition", "", "only this partition's")
	flags.StringVar(&s.Column, "column", "", "only those that failed at this column")
	flags.StringVar(&s.Reason, "reason", "", "only those whose reason has this `text`")
	flags.Var(moment{&s.Since}, "since", "only those that failed at or after this time, or within this long, like 2h")
	flags.Var(moment{&s.Until}, "until", "only those that failed before it")
	flags.IntVar(&s.Limit, "limit", limit, "at most this many; 0 is all")
	return s
}

func newDeadLettersCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dead-letters",
		Short: "List and replay dead letters",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newListCommand(), newReplayCommand())
	return cmd
}

func newListCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "list --config FILE", Short: "Print dead letters, and a summary by reason", Args: cobra.NoArgs}
	selection := selectionFlags(cmd, 100)
	cmd.Flags().BoolVar(&selection.Replayed, "replayed", false, "list those that have been replayed instead")
	asJSON := cmd.Flags().Bool("json", false, "print a line of JSON for each, with the whole message, and no summary")

	return withPipeline(cmd, func(p *pipeline.Pipeline, _ []string) error {
		return p.ListDeadLetters(cmd.Context(), *selection, *asJSON, cmd.OutOrStdout())
	})
}

func newReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay --config FILE",
		Short: "Send dead letters through today's mapping",
		Long: "Send dead letters through today's mapping. Those that still fail stay, with the new reason.\n" +
			"On a table with a deduplication window, running it twice or after an interruption adds no row twice.",
		Args: cobra.NoArgs,
	}
	selection := selectionFlags(cmd, 0)
	dryRun := cmd.Flags().Bool("dry-run", false, "only say what would happen")

	return withPipeline(cmd, func(p *pipeline.Pipeline, _ []string) error {
		bar := newProgressBar()
		replay, err := p.ReplayDeadLetters(cmd.Context(), *selection, *dryRun, func(r pipeline.Replay) {
			bar.draw(int64(r.Replayed+r.Failed), int64(r.Total))
		})
		bar.end()

		if hasBegun := replay.Total+replay.Replayed+replay.Failed > 0; hasBegun || err == nil {
			printReplay(cmd.OutOrStdout(), replay, *dryRun)
		}
		return err
	})
}

// printReplay prints the totals, and then why letters still fail, the most common reason first.
func printReplay(out io.Writer, r pipeline.Replay, dryRun bool) {
	totals := "%d dead letter(s): %d replayed, %d still fail\n"
	if dryRun {
		totals = "%d dead letter(s): %d would be replayed, %d would still fail; nothing was written\n"
	}
	fmt.Fprintf(out, totals, r.Total, r.Replayed, r.Failed)

	byCount := func(a, b string) int { return cmp.Or(r.Reasons[b]-r.Reasons[a], cmp.Compare(a, b)) }
	others := r.Failed
	for _, reason := range slices.SortedFunc(maps.Keys(r.Reasons), byCount) {
		fmt.Fprintf(out, "%7d  %s\n", r.Reasons[reason], printable.Lines(reason))
		others -= r.Reasons[reason]
	}
	if others > 0 {
		fmt.Fprintf(out, "%7d  other reasons\n", others)
	}
}
