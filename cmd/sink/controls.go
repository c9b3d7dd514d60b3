package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"chsink/internal/admin"
	"chsink/internal/printable"
	"chsink/internal/status"
)

// withFleet gives a command the flags that find the running instances.
func withFleet(cmd *cobra.Command, run func(f *admin.Fleet, mapping string) error) *cobra.Command {
	addresses := cmd.Flags().StringSliceP("address", "a", []string{"127.0.0.1:9108"}, "every instance's `host:port` or URL, or a name that resolves to all")
	tokenFile := cmd.Flags().String("token-file", "", "a `file` with their http.token; else SINK_HTTP_TOKEN")
	cmd.Args = cobra.MaximumNArgs(1)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		token, err := readToken(*tokenFile)
		if err != nil {
			return err
		}
		f, err := admin.NewFleet(cmd.Context(), *addresses, token)
		if err != nil {
			return err
		}

		if len(args) == 0 {
			return run(f, "")
		}
		return run(f, args[0])
	}
	return cmd
}

// readToken takes the token from the named file, or else from the environment.
func readToken(file string) (string, error) {
	file = cmp.Or(file, os.Getenv("SINK_HTTP_TOKEN_FILE"))
	if file == "" {
		return os.Getenv("SINK_HTTP_TOKEN"), nil
	}

	const byteOrderMark = "\ufeff"
	text, err := os.ReadFile(file)
	return strings.TrimSpace(strings.TrimPrefix(string(text), byteOrderMark)), err
}

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "status [MAPPING]", Short: "Print each mapping's state, rate and lag"}
	asJSON := cmd.Flags().Bool("json", false, "print each instance's whole status, by its address")

	return withFleet(cmd, func(f *admin.Fleet, mapping string) error {
		// An instance that fails makes the command fail, after the others have been printed.
		statuses, err := f.Statuses(cmd.Context())

		isOther := func(m status.Mapping) bool { return mapping != "" && m.Name != mapping }
		reached := map[string]status.Status{}
		found := false
		for i, one := range statuses {
			one.Mappings = slices.DeleteFunc(one.Mappings, isOther)
			found = found || len(one.Mappings) > 0
			if hasAnswered := one.Version != ""; hasAnswered {
				reached[f.Addresses[i]] = one
			}
			if one.WrongToken { // the status needs none, but then has no reason that quotes a message
				fmt.Fprintf(cmd.ErrOrStderr(), "%s: %v\n", f.Addresses[i], f.WrongToken())
			}
		}
		if !found {
			return cmp.Or(err, fmt.Errorf("there is no mapping %q", mapping))
		}

		if *asJSON {
			encoder := json.NewEncoder(cmd.OutOrStdout())
			encoder.SetIndent("", "  ")
			return errors.Join(err, encoder.Encode(reached))
		}
		printStatuses(cmd.OutOrStdout(), f.Addresses, reached)
		return err
	})
}

// printStatuses sums each mapping over the instances, and shows its worst state. The reasons follow the table.
func printStatuses(out io.Writer, addresses []string, statuses map[string]status.Status) {
	var names, notes []string
	sums := map[string]*status.Mapping{}
	for _, address := range addresses {
		if reloads := statuses[address].Reloads; reloads.SourceStopped {
			notes = append(notes, fmt.Sprintf("%s: %s", address, reloads.Error))
		} else if reloads.Error != "" {
			notes = append(notes, fmt.Sprintf("%s refuses its configuration file: %s", address, reloads.Error))
		}

		for _, m := range statuses[address].Mappings {
			if sums[m.Name] == nil {
				names = append(names, m.Name)
				sums[m.Name] = &status.Mapping{}
			}
			sums[m.Name].Add(m)
			notes = append(notes, reasonsOf(m, address)...)
			notes = append(notes, remarksOn(m, address)...)
		}
	}

	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "MAPPING\tSTATE\tCAUSE\tMESSAGES/S\tLAG\tLAG TIME\tPARTITIONS\tROWS\tDEAD LETTERS")
	for _, name := range names {
		m := sums[name]
		unknown := m.LagUnknown || len(statuses) < len(addresses) // an instance that has not answered may have any lag
		fmt.Fprintf(w, "%s\t%s\t%s\t%.0f\t%s\t%s\t%d\t%d\t%d\n", name, m.State, causeColumnOf(m), m.MessagesPerSecond,
			status.DescribeLag(m.LagMessages, unknown), status.DescribeLag(time.Duration(m.LagSeconds)*time.Second, unknown),
			m.PartitionCount, m.Rows, m.DeadLetters)
	}
	w.Flush()

	for _, note := range notes {
		fmt.Fprintf(out, "\n%s\n", printable.Lines(note))
	}
}

// causeColumnOf is what holds a mapping up, or else what keeps it from writing at full speed.
func causeColumnOf(m *status.Mapping) string {
	switch {
	case m.Cause != "":
		return string(m.Cause)
	case m.Refusing:
		return "refusing"
	case m.RateLimited:
		return "rate_limit"
	}
	return "-"
}

// remarksOn words what a mapping's state on one instance does not tell.
func remarksOn(m status.Mapping, address string) []string {
	if !m.Refusing {
		return nil
	}
	messages := "the latest messages"
	if len(m.RefusingTables) > 0 {
		messages += " for " + strings.Join(m.RefusingTables, ", ")
	}
	return []string{fmt.Sprintf("%s on %s: %s have all become dead letters; sink dead-letters list says why", m.Name, address, messages)}
}

// reasonsOf words why a mapping is held up on one instance, with a line for each of its tables that is.
func reasonsOf(m status.Mapping, address string) (notes []string) {
	isListed := slices.ContainsFunc(m.Troubled, func(t status.TroubledTable) bool { return t.Reason == m.Reason })
	if m.Reason != "" && !isListed {
		notes = append(notes, fmt.Sprintf("%s on %s: %s", m.Name, address, m.Reason))
	}
	if len(m.Troubled) == 0 {
		return notes
	}

	lines := []string{fmt.Sprintf("%s on %s has %d table(s) in trouble:", m.Name, address, m.TroubledCount)}
	for _, t := range m.Troubled {
		lag, reason := status.DescribeLag(t.LagMessages, m.LagUnknown), strings.ReplaceAll(t.Reason, "\n", "\n    ")
		lines = append(lines, fmt.Sprintf("  %s (%s, %s, lag %s): %s", t.Table, t.State, t.Cause, lag, reason))
	}
	if more := m.TroubledCount - len(m.Troubled); more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more table(s), which the log names", more))
	}
	return append(notes, strings.Join(lines, "\n"))
}

func newPauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pause [MAPPING]",
		Short: "Stop a mapping until it is resumed or restarted",
		Long:  "Stop reading for a mapping, and write what has been read. It keeps its partitions.\nThe pause lasts until a restart; paused: true in the configuration lasts beyond.",
	}
	return withFleet(cmd, func(f *admin.Fleet, mapping string) error {
		if err := f.Pause(cmd.Context(), mapping); err != nil {
			return err
		}
		fmt.Fprintf(cmd.OutOrStdout(), "paused on %d instance(s)\n", len(f.Addresses))
		return nil
	})
}

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume [MAPPING]",
		Short: "Let a paused mapping go on",
		Long:  "Let a paused mapping go on. If it has paused itself, its reason says what that risks.",
	}
	return withFleet(cmd, func(f *admin.Fleet, mapping string) error {
		resumed, err := f.Resume(cmd.Context(), mapping)
		if err != nil {
			return err
		}

		if resumed > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "resumed on %d instance(s)\n", resumed)
		}
		if rest := len(f.Addresses) - resumed; rest > 0 {
			fmt.Fprintf(cmd.OutOrStdout(), "nothing was paused on %d instance(s)\n", rest)
		}
		return nil
	})
}

func newSeekCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "seek [MAPPING] --to PLACE",
		Short: "Move a mapping to a time or an offset",
		Long:  "Pause a mapping on all instances, close its open batches, move it, and resume.\nMoving back inserts those messages again. It refuses if the group has a member that it did not reach.",
	}
	var s admin.Seek
	cmd.Flags().StringVar(&s.To, "to", "", "earliest, latest, a time like 2025-03-04T05:06:07Z, or an offset (required)")
	cmd.Flags().StringVar(&s.Topic, "topic", "", "only this topic")
	cmd.Flags().StringVar(&s.Partition, "partition", "", "only this partition, as the status names it")

	return withFleet(cmd, func(f *admin.Fleet, mapping string) error {
		if s.To == "" {
			return errors.New("say where: sink seek --to 2025-03-04T05:06:07Z")
		}

		s.Mapping = mapping
		moved, err := f.Seek(cmd.Context(), s)
		for _, p := range moved {
			fmt.Fprintf(cmd.OutOrStdout(), "%s, partition %s, is at offset %d\n", p.Topic, p.Partition, p.Confirmed)
		}
		return err
	})
}
