package main

import "github.com/spf13/cobra"

func newAuditCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "audit", Hidden: true}
	rangeFlags(cmd)
	return cmd
}
