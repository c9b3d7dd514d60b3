// Command oracle lends the Collector's code to the tests and the benchmark, whose module must not
// depend on it. Messages come in and go out as a gob stream of byte slices.
//
//	oracle nasty      writes seeded messages of odd values
//	oracle realistic  writes seeded messages of a web shop
//	oracle encode     reads messages of otlp_json, and writes them in another format
//	oracle export     has the ClickHouse exporter create its tables and insert the messages
package main

import (
	"context"
	"encoding/gob"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"chsink/internal/dev/collector/sample"
)

type options struct {
	signal, format    string
	messages          uint64
	jsonColumns       bool
	address, database string
}

func main() {
	var o options
	flag.StringVar(&o.signal, "signal", sample.Logs, "logs, traces or metrics")
	flag.StringVar(&o.format, "format", sample.Proto, "otlp_proto or otlp_json")
	flag.Uint64Var(&o.messages, "messages", 1, "how many messages to make; their seeds count from 0")
	flag.BoolVar(&o.jsonColumns, "json-columns", false, "whether the tables hold attributes as JSON")
	flag.StringVar(&o.address, "address", "", "the host and native port of ClickHouse")
	flag.StringVar(&o.database, "database", "default", "the database of the tables")
	flag.Parse()

	err := run(context.Background(), flag.Arg(0), o)
	if err != nil {
		fmt.Fprintln(os.Stderr, "oracle:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, command string, o options) error {
	switch command {
	case "nasty":
		return generate(o.messages, func(seed uint64) ([]byte, error) { return sample.Nasty(o.signal, o.format, seed, o.jsonColumns) })
	case "realistic":
		return generate(o.messages, func(seed uint64) ([]byte, error) { return sample.Realistic(o.signal, o.format, seed) })
	case "encode":
		return encode(o)
	case "export":
		return export(ctx, o)
	}
	return fmt.Errorf("there is no command %q; write nasty, realistic, encode or export after the flags", command)
}

func generate(count uint64, build func(seed uint64) ([]byte, error)) error {
	out := gob.NewEncoder(os.Stdout)
	for seed := range count {
		message, err := build(seed)
		if err != nil {
			return err
		}
		if err := out.Encode(message); err != nil {
			return err
		}
	}
	return nil
}

func encode(o options) error {
	out := gob.NewEncoder(os.Stdout)
	return readEach(o.signal, sample.JSON, func(data sample.Data) error {
		message, err := data.Encode(o.format)
		if err != nil {
			return err
		}
		return out.Encode(message)
	})
}

// readEach decodes the messages on standard input.
func readEach(signal, format string, use func(sample.Data) error) error {
	in := gob.NewDecoder(os.Stdin)
	for number := 0; ; number++ {
		var message []byte
		err := in.Decode(&message)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}

		data, err := sample.Decode(signal, format, message)
		if err == nil {
			err = use(data)
		}
		if err != nil {
			return fmt.Errorf("message %d: %w", number, err)
		}
	}
}
