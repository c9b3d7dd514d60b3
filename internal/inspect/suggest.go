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
	"chsink/internal/infer"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// suggestPerTopic is about how many of a topic's newest messages shape a table.
const suggestPerTopic = 1000

// ErrNoSamples means that there is no message to learn from.
var ErrNoSamples = errors.New("there are no messages to learn from; send some, or give a file of them")

// SuggestTable writes a CREATE TABLE for messages, which it takes as Preview does. It needs no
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
	fields := content.NewFields(0)
	return infer.Create(name, fields.Fitted(transcode.CountRows(content.Blocks(0))), fields.Key, m.Config.SchemaOptions().Storage)
}

// SuggestKey returns a line of YAML that would suit the messages better than the mapping does, or "".
func (m *Mapping) SuggestKey(ctx context.Context, file io.Reader) (string, error) {
	samples, err := m.samplesToLearnFrom(ctx, file)
	if err != nil {
		return "", err
	}
	if m.Transcoder.Format().Unparsed && areMostlyAvroContainers(samples) {
		return AvroKey, nil
	}
	_, content, err := m.learn(ctx, samples)
	if err != nil {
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

// AvroKey is what SuggestKey returns for a raw mapping whose messages are Avro container files.
const AvroKey = "format: avro"

func areMostlyAvroContainers(samples []Sample) bool {
	containers := 0
	for _, sample := range samples {
		if avro.IsContainer(sample.Value) {
			containers++
		}
	}
	return 2*containers > len(samples)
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
	if fields == nil {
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

	var missing []*table.Table
	for _, target := range transcoder.Targets() {
		missing = append(missing, transcode.MissingTable(target.Name))
	}
	plans, err := transcoder.Compile(missing, []int{1})
	if err != nil {
		return nil, err
	}
	return plans.NewDecoder()
}
