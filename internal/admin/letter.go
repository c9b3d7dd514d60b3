package admin

import (
	"cmp"
	"errors"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"chsink/internal/decode"
)

// In a list, each part of a letter is cut after shortBytes, and its headers after shortHeaders.
const shortBytes, shortHeaders = 2 << 10, 16

// Letter is a row of the dead-letter table.
type Letter struct {
	// ID names the letter in a request.
	ID        string    `json:"id"`
	Time      time.Time `json:"time"`
	Topic     string    `json:"topic"`
	Partition string    `json:"partition"`
	Offset    int64     `json:"offset"`
	Table     string    `json:"table"`
	Column    string    `json:"column"`
	// PositionOnly says that the table has no key, value or headers for it.
	PositionOnly bool `json:"position_only,omitempty"`

	Reason  Content  `json:"reason"`
	Key     Content  `json:"key"`
	Value   Content  `json:"value"`
	Headers []Header `json:"headers"`
	// HeaderCount is the number of headers, also of those that are not listed.
	HeaderCount int `json:"header_count"`
}

// Header is one of a message's.
type Header struct {
	Name  Content `json:"name"`
	Value Content `json:"value"`
}

// Content is bytes, or their start. They are in Text if all of them are UTF-8, and otherwise in Base64.
type Content struct {
	Text   string `json:"text,omitempty"`
	Base64 []byte `json:"base64,omitempty"`
	// Size counts all the bytes, and Cut says that some are left out.
	Size int  `json:"size"`
	Cut  bool `json:"cut,omitempty"`
}

// contentOf copies up to so many bytes, and cuts no character in two.
func contentOf(whole []byte, most int) Content {
	content := Content{Size: len(whole), Cut: len(whole) > most}
	start := whole[:min(len(whole), most)]
	if utf8.Valid(whole) {
		content.Text = strings.ToValidUTF8(string(start), "")
	} else {
		content.Base64 = append(content.Base64, start...)
	}
	return content
}

func shortLetter(l *decode.Letter) Letter { return letterOf(l, shortBytes, shortHeaders) }

func wholeLetter(l *decode.Letter) Letter { return letterOf(l, math.MaxInt, math.MaxInt) }

func letterOf(l *decode.Letter, mostBytes, mostHeaders int) Letter {
	letter := Letter{
		ID: placeOf(l).id(), Time: l.Time.UTC(), Topic: l.Partition.Topic, Partition: l.Partition.Name, Offset: l.Offset, Table: l.Table, Column: l.Column,
		Reason: contentOf([]byte(l.Reason), mostBytes), Key: contentOf(l.Key, mostBytes), Value: contentOf(l.Value, mostBytes),
		Headers: []Header{}, HeaderCount: len(l.Headers), PositionOnly: l.PositionOnly,
	}
	for _, h := range l.Headers[:min(len(l.Headers), mostHeaders)] {
		letter.Headers = append(letter.Headers, Header{Name: contentOf(h.Name, mostBytes), Value: contentOf(h.Value, mostBytes)})
	}
	return letter
}

// letterPlace identifies one of a mapping's dead letters.
type letterPlace struct {
	topic, topicID, partition string
	offset                    int64
	ordinal                   uint64
}

func placeOf(l *decode.Letter) letterPlace {
	return letterPlace{topic: l.Partition.Topic, topicID: l.Partition.TopicID, partition: l.Partition.Name, offset: l.Offset, ordinal: uint64(l.Ordinal)}
}

// compare gives the order in which the table is read.
func (p letterPlace) compare(other letterPlace) int {
	return cmp.Or(
		cmp.Compare(p.topic, other.topic), cmp.Compare(p.topicID, other.topicID), cmp.Compare(p.partition, other.partition),
		cmp.Compare(p.offset, other.offset), cmp.Compare(p.ordinal, other.ordinal),
	)
}

func (p letterPlace) id() string {
	return url.Values{
		"topic": {p.topic}, "topic_id": {p.topicID}, "partition": {p.partition},
		"offset": {strconv.FormatInt(p.offset, 10)}, "ordinal": {strconv.FormatUint(p.ordinal, 10)},
	}.Encode()
}

func parseLetterID(id string) (letterPlace, error) {
	parts, queryErr := url.ParseQuery(id)
	offset, offsetErr := strconv.ParseInt(parts.Get("offset"), 10, 64)
	ordinal, ordinalErr := strconv.ParseUint(parts.Get("ordinal"), 10, 32)
	if cmp.Or(queryErr, offsetErr, ordinalErr) != nil {
		return letterPlace{}, errors.New("that is not the id of a dead letter; take one from /api/dead-letters/list, and escape it")
	}
	return letterPlace{topic: parts.Get("topic"), topicID: parts.Get("topic_id"), partition: parts.Get("partition"), offset: offset, ordinal: ordinal}, nil
}
