package main

import (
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
