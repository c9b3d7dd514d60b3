package inspect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"chsink/internal/decode"
	"chsink/internal/format/csv"
	"chsink/internal/transcode"
	"chsink/source"
)

// maxSampleBytes bounds the samples of one command.
const maxSampleBytes = 64 << 20

// Sample is a message to try.
type Sample struct {
	source.Message
	// Place is where a person finds it: a line of the file, or a topic's partition and offset.
	Place string
}

func messagesOf(samples []Sample) []source.Message {
	messages := make([]source.Message, len(samples))
	for i, sample := range samples {
		messages[i] = sample.Message
	}
	return messages
}

// samples reads a file of messages, which count as the first topic's. If the file is nil, it takes
// about perTopic messages from the end of each topic.
func (m *Mapping) samples(ctx context.Context, file io.Reader, topics []string, perTopic int) ([]Sample, error) {
	if file == nil {
		return m.sampleTopics(ctx, topics[:min(len(topics), mostSampledTopics)], perTopic)
	}

	partition := &source.Partition{Topic: "sample", Name: "0"}
	if len(topics) > 0 {
		partition.Topic = topics[0]
	}
	return m.readSamples(file, partition)
}

func (m *Mapping) sampleTopics(ctx context.Context, topics []string, perTopic int) ([]Sample, error) {
	sampler, ok := m.Source.(source.Sampler)
	if !ok {
		return nil, errors.New("this source cannot be sampled; give a file of messages")
	}
	m.allowMessages()

	var samples []Sample
	size := 0
	keep := func(chunk *source.Chunk) error {
		defer chunk.Release()
		for i := 0; i < len(chunk.Messages) && size < maxSampleBytes; i++ {
			message := transcode.Clone(&chunk.Messages[i])
			place := fmt.Sprintf("%s, partition %s, offset %d", message.Partition.Topic, message.Partition.Name, message.Offset)
			samples = append(samples, Sample{message, place})
			size += len(message.Value)
		}
		return nil
	}
	for _, topic := range topics {
		if err := sampler.Sample(ctx, topic, perTopic, keep); err != nil {
			return nil, err
		}
	}
	return samples, nil
}

func (m *Mapping) readSamples(file io.Reader, partition *source.Partition) ([]Sample, error) {
	text, err := io.ReadAll(io.LimitReader(file, maxSampleBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxSampleBytes {
		return nil, fmt.Errorf("the samples are larger than the limit of %d MiB; give only their start", maxSampleBytes>>20)
	}
	format, dialect := m.Transcoder.Format(), m.Config.CSV
	if !format.Binary && !utf8.Valid(text) && !decode.IsUTF16(text) {
		m.Log.Warn("the samples are not UTF-8, and their bytes are stored as they are; if they are in another encoding, such as Windows-1252, convert them")
	}

	var samples []Sample
	add := func(value []byte, line int) {
		message := source.Message{Partition: partition, Offset: int64(len(samples)), Timestamp: time.Now().UnixMilli(), Value: value}
		samples = append(samples, Sample{message, fmt.Sprintf("line %d", line)})
	}

	// A binary file is one message. So is one with a header, and UTF-16, whose dead letter says so.
	if isOneMessage := format.Binary || dialect.Header || decode.IsUTF16(text); isOneMessage && len(text) > 0 {
		add(text, 1)
		return samples, nil
	}

	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	for line := 1; len(text) > 0; {
		end := endOfRecord(text, dialect)
		if format.JSON {
			end = endOfJSON(text)
		}
		if value := bytes.TrimRight(text[:end], "\r\n"); len(bytes.TrimSpace(value)) > 0 {
			add(value, line)
		}
		line += bytes.Count(text[:end], []byte("\n"))
		text = text[end:]
	}
	return samples, nil
}

// endOfRecord takes a line, or several if a quoted field runs over them.
func endOfRecord(text []byte, dialect csv.Dialect) int {
	if dialect.Quote == "" {
		return endOfLine(text, 0)
	}

	for end := 0; ; {
		end += quotedLength(text[end:], []byte(dialect.Quote))
		rest := bytes.IndexAny(text[end:], dialect.Delimiter+"\n")
		if rest < 0 {
			return len(text)
		}
		end += rest + 1
		if text[end-1] == '\n' {
			return end
		}
	}
}

// quotedLength measures the quoted field that the text starts with, and is 0 if there is none
// or it is never closed. As in the reader, a quote in the middle of a field opens nothing.
func quotedLength(text, quote []byte) int {
	rest := bytes.TrimLeft(text, " ")
	if !bytes.HasPrefix(rest, quote) {
		return 0
	}

	for bytes.HasPrefix(rest, quote) { // again after a doubled quote
		_, behind, isClosed := bytes.Cut(rest[len(quote):], quote)
		if !isClosed {
			return 0
		}
		rest = behind
	}
	return len(text) - len(rest)
}

// endOfJSON takes the lines of one valid value. Of a broken value it takes one line, unless the
// value is pretty-printed: then its end is unknown, and the rest of the file goes with it.
func endOfJSON(text []byte) int {
	end := endOfLine(text, 0)
	firstLine := string(bytes.TrimSpace(text[:end]))
	if firstLine == "" {
		return end
	}

	var value json.RawMessage
	decoder := json.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&value); err == nil {
		return endOfLine(text, int(decoder.InputOffset()))
	}
	if firstLine == "{" || firstLine == "[" {
		return len(text)
	}
	return end
}

// endOfLine is the index behind the first line break at or after from.
func endOfLine(text []byte, from int) int {
	if at := bytes.IndexByte(text[from:], '\n'); at >= 0 {
		return from + at + 1
	}
	return len(text)
}
