// Package fuzz_test holds sink's two OTLP decoders to pdata, the Collector's own.
package fuzz_test

import (
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"

	"chsink/internal/dev/collector/sample"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

func FuzzProto(f *testing.F) { fuzz(f, sample.Proto, protoSeeds()) }

func FuzzJSON(f *testing.F) { fuzz(f, sample.JSON, jsonSeeds()) }

var signals = []string{sample.Logs, sample.Traces, sample.Metrics}

// fuzz gives each input a signal, a seed for rearrange, and a message. The odd seeds are tried as every signal.
func fuzz(f *testing.F, format string, oddSeeds []string) {
	var subjects []*subject
	for number, signal := range signals {
		subjects = append(subjects, newSubject(f, signal, format))

		for _, message := range oddSeeds {
			f.Add(uint8(number), uint16(0), []byte(message))
		}
		for seed, message := range shortNasty(f, signal, format) {
			f.Add(uint8(number), uint16(seed), message)
		}
	}

	f.Fuzz(func(t *testing.T, signal uint8, seed uint16, message []byte) {
		subjects[int(signal)%len(subjects)].check(t, rearrange(format, message, seed))
	})
}

// TestRearranged runs more rearranged messages than would be good seeds for a fuzzer.
func TestRearranged(t *testing.T) {
	const messages = 300

	for _, format := range []string{sample.Proto, sample.JSON} {
		for _, signal := range signals {
			t.Run(format+"/"+signal, func(t *testing.T) {
				s := newSubject(t, signal, format)

				compared := 0
				for seed := range uint16(messages) {
					message := nasty(t, signal, format, uint64(seed))
					if s.check(t, rearrange(format, message, seed)) {
						compared++
					}
				}
				if compared < messages/3 {
					t.Errorf("only %d of %d messages gave rows to compare", compared, messages)
				}
			})
		}
	}
}

func nasty(t testing.TB, signal, format string, seed uint64) []byte {
	t.Helper()
	message, err := sample.Nasty(signal, format, seed, false)
	must(t, err)
	return message
}

// shortNasty picks the shortest of the nasty messages that have rows, as a fuzzer gets furthest with those.
func shortNasty(t testing.TB, signal, format string) [][]byte {
	t.Helper()
	const made, kept = 200, 30

	var messages [][]byte
	for seed := range uint64(made) {
		message := nasty(t, signal, format, seed)
		data, err := sample.Decode(signal, format, message)
		must(t, err)
		if len(newModel(data).rows) > 0 {
			messages = append(messages, message)
		}
	}

	slices.SortStableFunc(messages, func(a, b []byte) int { return len(a) - len(b) })
	return messages[:kept]
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tablePrefix is the value of the mapping's table key.
const tablePrefix = "otel"

// subject is sink's decoder of one signal and format, for the tables that it would create.
type subject struct {
	signal, format string
	plans          *transcode.Plans
	// neighbour is a good message that goes before and behind each input, so that whatever an
	// input leaves in the decoder shows.
	neighbour     []byte
	neighbourRows map[string][]row
}

func newSubject(t testing.TB, signal, format string) *subject {
	t.Helper()
	transcoder, err := transcode.New(transcode.Options{Format: format, Signal: signal, MaxMessageBytes: 16 << 20, Log: slog.Default()})
	must(t, err)
	transcoder = transcoder.Into(table.Name{Database: "default", Table: tablePrefix})
	plans, err := transcoder.Compile(transcoder.MissingTables(), []int{1})
	must(t, err)

	data, err := sample.Decode(signal, sample.JSON, []byte(neighbourText))
	must(t, err)
	neighbour, err := data.Encode(format)
	must(t, err)

	return &subject{signal: signal, format: format, plans: plans, neighbour: neighbour, neighbourRows: newModel(data).rows}
}

// check holds sink to pdata's verdict on a message and to its rows. It reports whether there were rows to compare.
func (s *subject) check(t *testing.T, message []byte) bool {
	t.Helper()
	rows, refusal := s.decode(t, message)

	if refusal != nil {
		data, err := sample.Decode(s.signal, s.format, message)
		if err == nil && !s.mayRefuse(message, newModel(data), refusal) {
			t.Fatalf("sink refuses %s that pdata accepts: %v\n%q", s.signal, refusal, message)
		}
		if difference := s.difference(rows, nil); difference != "" {
			t.Fatalf("a dead letter has left rows: %s\n%q", difference, message)
		}
		return false
	}

	if s.objection(rows, message) != "" {
		tidied := s.tidy(message)
		objection := s.objection(rows, tidied.message)
		if objection != "" && !mayAccept(tidied, objection) {
			t.Fatalf("%s\n%q", objection, message)
		}
	}
	return s.difference(rows, nil) != ""
}

// objection says why pdata does not give these rows of a message, and is empty if it does.
func (s *subject) objection(rows map[string][]row, message []byte) string {
	data, err := sample.Decode(s.signal, s.format, message)
	if err != nil {
		return fmt.Sprintf("sink accepts %s that pdata refuses: %v", s.signal, err)
	}
	return s.difference(rows, newModel(data).rows)
}

// decode returns the rows of a message and its neighbours, by table suffix, and why the message is a dead letter.
func (s *subject) decode(t *testing.T, message []byte) (rows map[string][]row, refusal error) {
	t.Helper()
	decoder, err := s.plans.NewDecoder()
	must(t, err)

	partition := &source.Partition{Topic: "test", Name: "0"}
	content := decoder.DecodeAtOnce([]source.Message{
		{Partition: partition, Offset: 0, Value: slices.Clone(s.neighbour)},
		{Partition: partition, Offset: 1, Value: append([]byte{}, message...)},
		{Partition: partition, Offset: 2, Value: slices.Clone(s.neighbour)},
	})

	for _, rejected := range content.Rejected {
		refusal = rejected.Cause
		// The decoder turns a panic into a dead letter, which must not pass for a refusal.
		if rejected.Message.Offset != 1 || strings.Contains(refusal.Error(), "panic") {
			t.Fatalf("message %d: %v\n%q", rejected.Message.Offset, refusal, message)
		}
	}

	rows = map[string][]row{}
	for i, plan := range s.plans.Tables {
		suffix := strings.TrimPrefix(plan.Table.Name.Table, tablePrefix)
		rows[suffix] = plan.Literals(content.Blocks(i)[0])
	}
	return rows, refusal
}

// difference describes the first way in which sink's rows are not those of the input between its neighbours.
func (s *subject) difference(got, ofInput map[string][]row) string {
	for _, suffix := range slices.Sorted(maps.Keys(got)) {
		want := slices.Concat(s.neighbourRows[suffix], ofInput[suffix], s.neighbourRows[suffix])
		if len(got[suffix]) != len(want) {
			return fmt.Sprintf("%s%s: sink has %d rows, and pdata %d", s.signal, suffix, len(got[suffix]), len(want))
		}

		for i, wanted := range want {
			actual := got[suffix][i]
			if maps.Equal(actual, wanted) {
				continue
			}

			text := fmt.Sprintf("%s%s, row %d:", s.signal, suffix, i)
			both := maps.Clone(actual)
			maps.Copy(both, wanted)
			for _, column := range slices.Sorted(maps.Keys(both)) {
				if actual[column] != wanted[column] {
					text += fmt.Sprintf("\n%s\n   sink: %q\n  pdata: %q", column, actual[column], wanted[column])
				}
			}
			return text
		}
	}
	return ""
}
