package main

import "github.com/spf13/cobra"

func newBackfillCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "backfill", Hidden: true}
	rangeFlags(cmd)
	return cmd
}
