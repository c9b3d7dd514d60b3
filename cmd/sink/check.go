package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"chsink/internal/config"
	"chsink/pipeline"
)

func newCheckCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check --config FILE [--offline]",
		Short: "Try every connection, topic, table and grant",
		Long: "Try every connection, topic, table and grant, and print each mapping's columns\nand guarantee. Writes nothing. Exits 1 on a problem.\n\n" +
			"With --offline, check only what needs no server, as in CI. A variable or a secret's\n" +
			"file that is absent is a problem there too, and the output gives a stand-in for it.",
		Args: cobra.NoArgs,
	}
	offline := cmd.Flags().Bool("offline", false, "connect to nothing, and check the configuration and the files that it names")
	withPipeline(cmd, func(p *pipeline.Pipeline, _ []string) error {
		if *offline {
			return p.CheckOffline(cmd.OutOrStdout())
		}
		return p.Check(cmd.Context(), cmd.OutOrStdout())
	})

	// Most of what is absent shows while the configuration is loaded, before there is a pipeline.
	loadAndCheck := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := loadAndCheck(cmd, args)
		if *offline {
			return withStandIns(err)
		}
		return err
	}
	return cmd
}

// withStandIns adds to an error the variables that replace the secrets which it says are absent.
func withStandIns(err error) error {
	absent, ok := errors.AsType[*config.AbsentError](err)
	if !ok {
		return err
	}
	return fmt.Errorf("%w\n\nIf these are absent on purpose, as in CI, set stand-ins for this check alone. What they replace\n"+
		"is not checked. A variable that holds an address or a number needs a value of that form.\n\n  export %s",
		err, strings.Join(absent.StandIns, "\n  export "))
}
