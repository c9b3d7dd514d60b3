package avro

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strconv"
)

// A message in the single-object encoding starts with these bytes and its schema's fingerprint.
const singleObjectMagic, singleObjectHeader = "\xC3\x01", 10

func namedFingerprint(message []byte) (fingerprint uint64, isNamed bool) {
	if len(message) < singleObjectHeader || !bytes.HasPrefix(message, []byte(singleObjectMagic)) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(message[len(singleObjectMagic):]), true
}

// withoutSingleObjectHeader leaves a header with another fingerprint, as a plain record can start with the same two bytes.
func (s *Schema) withoutSingleObjectHeader(message []byte) []byte {
	if fingerprint, isNamed := namedFingerprint(message); isNamed && fingerprint == s.fingerprint {
		return message[singleObjectHeader:]
	}
	return message
}

// explain adds to the error of a message that seems to name another schema. s may be nil.
func (s *Schema) explain(message []byte, err error) error {
	if fingerprint, isNamed := namedFingerprint(message); s != nil && isNamed && fingerprint != s.fingerprint {
		return fmt.Errorf("the message names the schema with the fingerprint %016x, and schema_file has %016x: %w", fingerprint, s.fingerprint, err)
	}
	return err
}

// fingerprintOf is the CRC-64-AVRO of a schema's parsing canonical form.
func fingerprintOf(root *node) uint64 {
	const polynomial = 0xC15D213AA4D7A795
	sum := uint64(polynomial)
	for _, b := range appendCanonical(nil, root, map[*node]bool{}) {
		sum ^= uint64(b)
		for range 8 {
			sum = sum>>1 ^ polynomial&-(sum&1)
		}
	}
	return sum
}

// appendCanonical writes a type. A named one that has been written before is only named.
func appendCanonical(out []byte, n *node, written map[*node]bool) []byte {
	isNamed := n.kind == record || n.kind == enum || n.kind == fixed
	if isNamed && !written[n] {
		written[n] = true
		return appendNamed(out, n, written)
	}

	switch n.kind {
	case array:
		return append(appendCanonical(append(out, `{"type":"array","items":`...), n.inner[0], written), '}')
	case dictionary:
		return append(appendCanonical(append(out, `{"type":"map","values":`...), n.inner[0], written), '}')
	case union:
		return appendList(out, len(n.inner), func(out []byte, i int) []byte { return appendCanonical(out, n.inner[i], written) })
	default:
		return strconv.AppendQuote(out, n.name)
	}
}

func appendNamed(out []byte, n *node, written map[*node]bool) []byte {
	out = strconv.AppendQuote(append(out, `{"name":`...), n.name)
	switch n.kind {
	case fixed:
		out = fmt.Appendf(out, `,"type":"fixed","size":%d`, n.size)
	case enum:
		out = appendList(append(out, `,"type":"enum","symbols":`...), len(n.symbols), func(out []byte, i int) []byte {
			return strconv.AppendQuote(out, string(n.symbols[i]))
		})
	default:
		out = appendList(append(out, `,"type":"record","fields":`...), len(n.inner), func(out []byte, i int) []byte {
			out = fmt.Appendf(out, `{"name":%q,"type":`, n.names.List[i])
			return append(appendCanonical(out, n.inner[i], written), '}')
		})
	}
	return append(out, '}')
}

func appendList(out []byte, count int, appendItem func(out []byte, i int) []byte) []byte {
	out = append(out, '[')
	for i := range count {
		if i > 0 {
			out = append(out, ',')
		}
		out = appendItem(out, i)
	}
	return append(out, ']')
}
