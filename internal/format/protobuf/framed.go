package protobuf

import (
	"encoding/binary"
	"errors"
	"fmt"

	"chsink/internal/registry"
)

// open finds which of the schema's types a message has, and where its fields start.
func (s *Schema) open(frame *registry.Frame) (m *message, fields []byte, err error) {
	if frame.Indexes != nil {
		m, _, err = s.byIndexes(frame.Indexes)
		return m, frame.Body, err
	}

	// Apicurio's frames can come through Confluent's API, at a URL that does not tell.
	name, rest := cutTypeName(frame.Body)
	if name != nil && (frame.IsApicurio || s.topLevel(name) != nil) {
		isOfHeader := frame.TypeName == nil || string(frame.TypeName) == string(name)
		if isOfHeader {
			return s.openApicurio(name, rest)
		}
	}
	if frame.IsApicurio {
		return s.openApicurio(frame.TypeName, frame.Body)
	}
	return s.byIndexes(frame.Body)
}

// cutTypeName reads what Apicurio's serializers put before the fields: a length, and a message
// whose field 1 is the type's name. The name is nil if there is no such thing.
func cutTypeName(data []byte) (name, rest []byte) {
	const tag = 1<<3 | 2
	length, width := binary.Uvarint(data)
	if width <= 0 || length < 3 || length > uint64(len(data)-width) || data[width] != tag {
		return nil, data
	}

	inner, rest := data[width+1:width+int(length)], data[width+int(length):]
	length, width = binary.Uvarint(inner)
	if width <= 0 || length != uint64(len(inner)-width) || !isIdentifier(inner[width:]) {
		return nil, data
	}
	return inner[width:], rest
}

func isIdentifier(name []byte) bool {
	for _, c := range name {
		isLetter := c|0x20 >= 'a' && c|0x20 <= 'z'
		if !isLetter && c != '_' && (c < '0' || c > '9') {
			return false
		}
	}
	return len(name) > 0
}

// openApicurio goes by indexes if there are any, and else by the name, which may be nil.
func (s *Schema) openApicurio(name, data []byte) (*message, []byte, error) {
	const lowestTag = 1 << 3 // so a lower byte starts no field
	switch {
	case len(data) > 0 && data[0] < lowestTag:
		return s.byIndexes(data)
	case name == nil && len(s.messages) == 1:
		return s.messages[0], data, nil
	case name == nil:
		return nil, nil, errors.New("the message does not say which type of its schema it has")
	}

	m := s.topLevel(name)
	if m == nil {
		return nil, nil, fmt.Errorf("the message's schema has no type %.100q", string(name))
	}
	return m, data, nil
}

// topLevel returns nil if the file has no message of that name.
func (s *Schema) topLevel(name []byte) *message {
	for _, m := range s.messages {
		if string(m.name.Name()) == string(name) {
			return m
		}
	}
	return nil
}

// byIndexes reads the path to a message within its file: a count and that many indexes,
// or only 0 for the first message.
func (s *Schema) byIndexes(data []byte) (m *message, rest []byte, err error) {
	next := func() int64 {
		n, width := binary.Varint(data)
		if width <= 0 {
			return -1
		}
		data = data[width:]
		return n
	}

	count, choices := next(), s.messages
	if count == 0 && len(choices) > 0 {
		return choices[0], data, nil
	}
	for ; count > 0; count-- {
		i := next()
		if i < 0 || i >= int64(len(choices)) {
			break
		}
		m = choices[i]
		choices = m.nested
	}
	if count != 0 || m == nil {
		return nil, nil, errors.New("the message's indexes name no type of its schema")
	}
	return m, data, nil
}
