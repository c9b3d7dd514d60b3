package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"runtime"

	"github.com/spf13/cobra"

	"chsink/internal/config"
	"chsink/internal/spelling"
	"chsink/internal/version"
	"chsink/pipeline"
	"chsink/source"
	"chsink/source/kafka"
	"chsink/source/nats"
	"chsink/source/rocketmq"
	"chsink/source/tubemq"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "sink",
		Short:         "Move messages into ClickHouse from a broker of type " + spelling.Alternatives(sourceTypes()),
		Long:          "sink turns every message into correct rows or a dead letter that says why,\nand confirms its offset only after that.",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})

	root.AddCommand(
		newRunCommand(), newCheckCommand(), newPreviewCommand(), newInitCommand(),
		newStatusCommand(), newPauseCommand(), newResumeCommand(), newSeekCommand(),
		newBackfillCommand(), newAuditCommand(), newDeadLettersCommand(), newConfigSchemaCommand(), newVersionCommand(),
	)
	return root
}

func newConfigSchemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "config-schema",
		Short: "Print the configuration's JSON Schema, for editors",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			schema, err := config.JSONSchema(options().Drivers)
			fmt.Fprint(cmd.OutOrStdout(), schema)
			return err
		},
	}
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "sink %s (%s, %s/%s)\n", version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

// options are those of every pipeline that a command makes.
func options() pipeline.Options {
	return pipeline.Options{Drivers: []source.Driver{kafka.Driver(), rocketmq.Driver(), tubemq.Driver(), nats.Driver()}, OwnsProcess: true}
}

// withPipeline gives a command its --config flag, and runs it on that file.
func withPipeline(cmd *cobra.Command, run func(p *pipeline.Pipeline, args []string) error) *cobra.Command {
	file := cmd.Flags().StringP("config", "c", "", "the YAML configuration `file` (required)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *file == "" {
			return fmt.Errorf("name the configuration: %s --config sink.yaml", cmd.CommandPath())
		}

		p, err := pipeline.New(*file, options())
		if err != nil {
			return err
		}
		defer p.Close()
		return run(p, args)
	}
	return cmd
}

func newRunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run --config FILE",
		Short: "Run the daemon",
		Long:  "Run the daemon. SIGTERM or Ctrl-C writes and confirms what has been read,\nleaves the consumer groups and exits 0. SIGHUP, or a change of the file, reloads it.",
		Args:  cobra.NoArgs,
	}
	return withPipeline(cmd, func(p *pipeline.Pipeline, _ []string) error { return p.Run(cmd.Context()) })
}

func newPreviewCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "preview --config FILE [--mapping NAME] [SAMPLES]",
		Short: "Print the rows and dead letters that messages would give",
		Long: "Print the rows and dead letters that messages would give. Writes and confirms nothing.\n\n" +
			"SAMPLES is a file with one message a line, or pretty-printed JSON; - is standard input.\n" +
			"For Avro, Protobuf and CSV with a header, the file is one message.\n" +
			"Without it, messages come from a pipe or else from the end of the topic.",
		Args: cobra.MaximumNArgs(1),
	}
	mapping := cmd.Flags().StringP("mapping", "m", "", "the mapping's `name`, if there are several")
	return withPipeline(cmd, func(p *pipeline.Pipeline, args []string) error {
		samples, err := readSamples(args)
		if err != nil {
			return err
		}
		return p.Preview(cmd.Context(), *mapping, readerOf(samples), cmd.OutOrStdout())
	})
}

// readSamples reads the named file, or else what is piped in. It returns nil if there is neither.
func readSamples(args []string) ([]byte, error) {
	if len(args) == 0 {
		return readPipedSamples()
	}
	if args[0] == "-" {
		return readBounded(os.Stdin)
	}

	file, err := os.Open(args[0])
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return readBounded(file)
}

// readPipedSamples returns nil if standard input is a terminal, or is empty.
func readPipedSamples() ([]byte, error) {
	info, err := os.Stdin.Stat()
	if err != nil || isTerminal(info) {
		return nil, nil
	}

	samples, err := readBounded(os.Stdin)
	if len(samples) == 0 {
		return nil, err
	}
	return samples, err
}

// readBounded reads a little more than the pipeline takes, so that the pipeline names its limit.
func readBounded(file io.Reader) ([]byte, error) {
	const pastTheLimit = 65 << 20
	return io.ReadAll(io.LimitReader(file, pastTheLimit))
}

func isTerminal(info os.FileInfo) bool { return info.Mode()&os.ModeCharDevice != 0 }

// readerOf is nil for nil samples, which has the pipeline sample the topic.
func readerOf(samples []byte) io.Reader {
	if samples == nil {
		return nil
	}
	return bytes.NewReader(samples)
}
