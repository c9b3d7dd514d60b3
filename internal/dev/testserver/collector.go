package testserver

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const exporterModule = "github.com/open-telemetry/opentelemetry-collector-contrib/exporter/clickhouseexporter"

// BuildCollector compiles an OpenTelemetry Collector to path.
func BuildCollector(ctx context.Context, path string) error {
	module, err := collectorModule(ctx)
	if err != nil {
		return err
	}
	return buildIn(ctx, module, "-o", path, "./cmd/otelcol")
}

// collectorModule finds the folder of the module that depends on the Collector.
func collectorModule(ctx context.Context) (string, error) {
	goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("go env GOMOD: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	return filepath.Join(root, "internal", "dev", "collector"), nil
}

func buildIn(ctx context.Context, module string, args ...string) error {
	cmd := exec.CommandContext(ctx, "go", append([]string{"build"}, args...)...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return run(cmd, module)
}

// Oracle makes OTLP messages with the Collector's encoders, and stores them with its ClickHouse exporter.
type Oracle struct {
	// Signal and Format have the values of a mapping's keys.
	Signal, Format string
	// JSONColumns chooses the exporter's tables whose attributes are of type JSON, and messages that fit them.
	JSONColumns bool

	path string
}

// BuildOracle compiles the oracle into dir, with the exporter's version that its go.mod names.
func BuildOracle(ctx context.Context, dir string) (Oracle, error) {
	module, err := collectorModule(ctx)
	if err != nil {
		return Oracle{}, err
	}
	o := Oracle{path: filepath.Join(dir, "oracle")}
	return o, buildIn(ctx, module, "-o", o.path, "./cmd/oracle")
}

// BuildOlderOracle compiles the oracle into dir with another version of the exporter. The other
// modules keep their versions, so the tables are that version's but the text of a value is today's.
func BuildOlderOracle(ctx context.Context, dir, version string) (Oracle, error) {
	module, err := collectorModule(ctx)
	if err != nil {
		return Oracle{}, err
	}
	requirements, modErr := os.ReadFile(filepath.Join(module, "go.mod"))
	sums, sumErr := os.ReadFile(filepath.Join(module, "go.sum"))
	if err := errors.Join(modErr, sumErr); err != nil {
		return Oracle{}, err
	}

	requirements = fmt.Appendf(requirements, "\nreplace %s => %[1]s %s\n", exporterModule, version)
	if err := writeFiles(dir, "older.mod", string(requirements), "older.sum", string(sums)); err != nil {
		return Oracle{}, err
	}

	o := Oracle{path: filepath.Join(dir, "oracle-"+version)}
	return o, buildIn(ctx, module, "-mod=mod", "-modfile="+filepath.Join(dir, "older.mod"), "-o", o.path, "./cmd/oracle")
}

// For returns the oracle of a signal in a format.
func (o Oracle) For(signal, format string) Oracle {
	o.Signal = signal
	o.Format = format
	return o
}

// Nasty makes small messages of odd values, the same ones each time.
func (o Oracle) Nasty(ctx context.Context, count int) ([][]byte, error) {
	return o.collect(ctx, nil, "-messages", strconv.Itoa(count), "nasty")
}

// RecordsInRealistic is the number of log records or spans in each message of Oracle.Realistic.
const RecordsInRealistic = 500

// Realistic makes messages of a web shop's logs or traces, and hands them over one by one.
func (o Oracle) Realistic(ctx context.Context, count int, each func(message []byte)) error {
	return o.run(ctx, nil, each, "-messages", strconv.Itoa(count), "realistic")
}

// Encode turns a message that is written in OTLP's JSON into the oracle's format.
func (o Oracle) Encode(ctx context.Context, text string) ([][]byte, error) {
	return o.collect(ctx, [][]byte{[]byte(text)}, "encode")
}

// Export has the exporter create the signal's tables, if they are missing, and insert the messages.
// The address is that of the native protocol.
func (o Oracle) Export(ctx context.Context, address, database string, messages ...[]byte) error {
	_, err := o.collect(ctx, messages, "-address", address, "-database", database, "export")
	return err
}

func (o Oracle) collect(ctx context.Context, input [][]byte, args ...string) ([][]byte, error) {
	var output [][]byte
	err := o.run(ctx, input, func(message []byte) { output = append(output, message) }, args...)
	return output, err
}

func (o Oracle) run(ctx context.Context, input [][]byte, each func([]byte), args ...string) error {
	var stdin, stderr bytes.Buffer
	encoder := gob.NewEncoder(&stdin)
	for _, message := range input {
		if err := encoder.Encode(message); err != nil {
			return err
		}
	}

	common := []string{"-signal", o.Signal, "-format", o.Format, "-json-columns=" + strconv.FormatBool(o.JSONColumns)}
	cmd := exec.CommandContext(ctx, o.path, slices.Concat(common, args)...)
	cmd.Stdin = &stdin
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}

	readErr := readMessages(stdout, each)
	stdout.Close() // or a command whose output is no longer read would never end
	if err := errors.Join(readErr, cmd.Wait()); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return nil
}

func readMessages(stream io.Reader, each func([]byte)) error {
	decoder := gob.NewDecoder(stream)
	for {
		var message []byte
		err := decoder.Decode(&message)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		each(message)
	}
}
