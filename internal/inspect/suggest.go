package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"chsink/internal/config"
	"chsink/internal/format/avro"
	"chsink/internal/format/otlp"
	"chsink/internal/infer"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// suggestPerTopic is about how many of a topic's newest messages shape a table.
const suggestPerTopic = 1000

// ErrNoSamples means that there is no message to learn from.
var ErrNoSamples = errors.New("there are no messages to learn from; send some, or give a file of them")

// SuggestTable writes a CREATE TABLE for messages, or several statements for a signal, which it takes as Preview does. It needs no
// ClickHouse, and fails unless the mapping's format reads most of them.
func (m *Mapping) SuggestTable(ctx context.Context, file io.Reader) (string, error) {
	samples, err := m.samplesToLearnFrom(ctx, file)
	if err != nil {
		return "", err
	}
	name, content, err := m.learn(ctx, samples)
	if err != nil {
		return "", err
	}
	storage := m.Config.SchemaOptions().Storage
	if m.Transcoder.Format().Signals {
		return designedStatements(m.Transcoder.Into(name).Targets(), storage)
	}
	fields := content.NewFields(0)
	columns := fields.Fitted(transcode.CountRows(content.Blocks(0)))
	key, err := content.Plans.NewSortingKey(0, fields.Key, columns)
	var statement string
	switch {
	case err == nil:
		statement, err = infer.Create(name, columns, key, storage)
	case file != nil: // which has no keys, whatever the topic has
		statement, err = infer.CreateUnordered(name, columns, storage), nil
	}
	if err != nil {
		return "", err
	}

	var comments strings.Builder
	for _, warning := range m.Transcoder.DecimalWarnings(columns, fields) {
		comments.WriteString("-- " + warning + "\n")
	}
	return comments.String() + statement, nil
}

// designedStatements joins the statements for tables whose columns the format knows.
func designedStatements(targets []transcode.Target, storage infer.Storage) (string, error) {
	var all []string
	for _, target := range targets {
		statements, err := target.Design.Statements(target.Name, storage)
		if err != nil {
			return "", err
		}
		all = append(all, statements.InOrder()...)
	}
	return strings.Join(all, ";\n\n"), nil
}

// SuggestKey returns a line of YAML that would suit the messages better than the mapping does, or "".
func (m *Mapping) SuggestKey(ctx context.Context, file io.Reader) (string, error) {
	samples, err := m.samplesToLearnFrom(ctx, file)
	if err != nil {
		return "", err
	}
	if m.Transcoder.Format().Unparsed {
		return usualFormatKey(samples), nil
	}
	_, content, err := m.learn(ctx, samples)
	if err != nil || m.Transcoder.Format().Signals {
		return "", err
	}

	fields := content.NewFields(0)
	records := transcode.CountRows(content.Blocks(0))
	isConnect := fields.AreOnly("schema", "payload") || fields.AreUsually(records, "schema", "payload")
	bulk := fields.Bulk()
	bulkIsConnectSchema := len(bulk) > 0 && bulk[0] == "schema" && fields.Has("payload")

	switch {
	case m.Config.Envelope == "" && m.Transcoder.Format().JSON && isConnect:
		return "envelope: " + config.ConnectEnvelope, nil
	case bulk == nil || bulkIsConnectSchema || len(m.Config.Unnest) > 0 || m.Config.Envelope == config.DebeziumEnvelope:
		return "", nil
	case isPlainPath.MatchString(strings.Join(bulk, "/")):
		return "unnest: " + strings.Join(bulk, "."), nil
	}
	list, err := json.Marshal(bulk)
	return "unnest: " + string(list), err
}

var isPlainPath = regexp.MustCompile(`^[a-zA-Z_][\w/]*$`)

// AvroKey is the FormatKey of an Avro container file.
const AvroKey = "format: avro"

// FormatKey returns the line of YAML for a message that shows its format by itself, or "".
// SuggestKey gives that for a raw mapping.
func FormatKey(message []byte) string {
	if avro.IsContainer(message) {
		return AvroKey
	}
	for _, format := range transcode.Formats() {
		if format.Signals && otlp.Recognise(message, format.JSON) != nil {
			return "format: " + format.Name
		}
	}
	return ""
}

// usualFormatKey is the FormatKey of most of the first samples.
func usualFormatKey(samples []Sample) string {
	const mostTried = 20
	samples = samples[:min(len(samples), mostTried)]

	counts := map[string]int{}
	for _, sample := range samples {
		key := FormatKey(sample.Value)
		counts[key]++
		if 2*counts[key] > len(samples) {
			return key
		}
	}
	return ""
}

// learn decodes samples for a table that does not exist yet, so that all their fields are new.
func (m *Mapping) learn(ctx context.Context, samples []Sample) (name table.Name, content transcode.Content, err error) {
	name = m.Config.TableFor(samples[0].Partition.Topic)
	decoder, err := m.decoderForNewTables(name)
	if err != nil {
		return name, content, err
	}
	content, err = decoder.Decode(ctx, messagesOf(samples), nil)
	if err != nil {
		return name, content, fmt.Errorf("%w: %w", ErrNoSamples, err)
	}

	tally, fields := content.Tally, content.NewFields(0)
	if tally.DeadLetters > 0 && 2*tally.DeadLetters >= tally.Messages-tally.Tombstones {
		return name, content, fmt.Errorf("%d of %d messages cannot be read as %s: %w", tally.DeadLetters, tally.Messages, m.Config.Format, tally.First.Cause)
	}
	hasRecords := fields != nil || m.Transcoder.Format().Signals && tally.Rows > 0
	if !hasRecords {
		return name, content, fmt.Errorf("the messages have no record as %s", m.Config.Format)
	}
	return name, content, nil
}

// samplesToLearnFrom returns at least one sample, or ErrNoSamples. It does not ask the broker if there is a file.
func (m *Mapping) samplesToLearnFrom(ctx context.Context, file io.Reader) ([]Sample, error) {
	topics := m.Config.Topics
	if file == nil {
		var err error
		if topics, err = m.topics(ctx); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNoSamples, err)
		}
	}

	samples, err := m.samples(ctx, file, topics, suggestPerTopic)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoSamples, err)
	}
	if len(samples) == 0 {
		return nil, ErrNoSamples
	}
	return samples, nil
}

// decoderForNewTables decodes as if no table existed yet, and any could be made as wide as allowed.
func (m *Mapping) decoderForNewTables(own table.Name) (*transcode.Decoder, error) {
	growth := m.Transcoder.Options().Growth
	growth.MaxColumns = config.MaxColumns
	transcoder := m.Transcoder.WithGrowth(growth).Into(own)

	plans, err := transcoder.Compile(transcoder.MissingTables(), []int{1})
	if err != nil {
		return nil, err
	}
	return plans.NewDecoder()
}
