package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"chsink/internal/config"
	"chsink/source"
)

// place is a flag that takes earliest, latest, a time, or how long ago that was.
type place struct {
	// text is as it was typed.
	text  string
	start source.Start
}

func (*place) Type() string { return "place" }

func (p *place) String() string { return p.text }

func (p *place) Set(text string) error {
	parsed, err := config.ParsePlace(text, time.Now())
	p.text, p.start = text, parsed.Start
	return err
}

// rangeFlags gives a command --from and --to, which are both required.
func rangeFlags(cmd *cobra.Command) (from, to *place) {
	from, to = &place{}, &place{}
	cmd.Flags().Var(from, "from", "where the range begins: earliest, latest, a time, or how long ago, like 2h (required)")
	cmd.Flags().Var(to, "to", "where it ends, in the same terms; a message of that very time is left out (required)")
	_ = cmd.MarkFlagRequired("from") // both flags exist
	_ = cmd.MarkFlagRequired("to")
	return from, to
}

// onlyFlags refuses an argument, which is most likely a mapping's name. It also refuses an empty value
// for the named flags. That comes from a script's unset variable, and would stand for the flag's default.
func onlyFlags(neverEmpty ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return fmt.Errorf("%s takes only flags; to name a mapping, write --mapping %q", cmd.CommandPath(), args[0])
		}

		for _, name := range neverEmpty {
			if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
				return fmt.Errorf("--%s is empty, perhaps from a variable that is not set; give it a value, or leave the flag out", name)
			}
		}
		return nil
	}
}
