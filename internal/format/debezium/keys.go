package debezium

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-faster/city"

	"chsink/internal/datum"
	"chsink/internal/format"
	"chsink/internal/registry"
	"chsink/source"
)

// A change of a row's key is a delete and an insert. Each names the other's key in one of these headers.
const (
	newKeyHeader = "__debezium.newkey"
	oldKeyHeader = "__debezium.oldkey"
)

// ErrNoKey is in the error for a message whose key names no fields.
var ErrNoKey = errors.New("the message has no key with fields")

// Keys reads the key of one message at a time.
type Keys struct {
	encoding encoding
	source   *Source
	message  *source.Message
	document *mongoRow
	tree     datum.Tree
	text     []byte
	// areIgnored is Options.IgnoresKeys.
	areIgnored bool
}

// Key is an object of the fields that identify a row. It is valid until its Keys reads another.
type Key struct {
	keys   *Keys
	object datum.Node
}

// Key reads the current message's key. It can outdate the row of a tombstone or of MongoDB's delete.
func (k *Keys) Key() (Key, error) {
	record, err := k.keyRecord()
	return k.hold(record, err)
}

// hasKey reports whether the current message has a key, which need not have fields.
func (k *Keys) hasKey() bool { return len(k.message.Key) > 0 && !k.areIgnored }

func (k *Keys) keyRecord() (format.Record, error) {
	if !k.hasKey() {
		return nil, errors.New("it has no key")
	}
	record, err := k.encoding.key(k.message)
	if err != nil || !k.source.mayBeMongoDB() {
		return record, err
	}

	k.tree.Rewind(datum.Mark{})
	object, err := record.Append(&k.tree)
	if err != nil {
		return nil, err
	}
	id := datum.Member(&k.tree, object, []byte("id"))
	if id == datum.None || k.tree.Kind(id) != datum.Text {
		return record, nil
	}
	return k.document, k.document.openKey(k.tree.Bytes(id))
}

// hold takes what reading a key has returned. Its error is ErrNoKey, unless the key's schema has to be loaded first.
func (k *Keys) hold(record format.Record, err error) (Key, error) {
	key := Key{keys: k}
	if err == nil {
		k.tree.Rewind(datum.Mark{})
		key.object, err = record.Append(&k.tree)
	}

	_, isPending := errors.AsType[*registry.NotLoaded](err)
	switch {
	case isPending:
		return Key{}, err
	case err != nil:
		return Key{}, fmt.Errorf("%w: %w", ErrNoKey, err)
	case k.tree.End(key.object) == key.object+1:
		return Key{}, ErrNoKey
	}
	return key, nil
}

// HasOtherKey reports whether the message is one half of a change of its key.
func (k *Keys) HasOtherKey() bool { return k.otherKeyText() != nil }

func (k *Keys) otherKeyText() []byte {
	for _, h := range k.message.Headers {
		if name := string(h.Name); name == newKeyHeader || name == oldKeyHeader {
			return h.Value
		}
	}
	return nil
}

// OtherKey reads the key of that other half.
func (k *Keys) OtherKey() (Key, error) {
	// Kafka Connect's default for headers is JSON, but for the control characters that it leaves as they are.
	var text []byte
	isQuoted, isEscaped := false, false
	for _, c := range k.otherKeyText() {
		if c < ' ' && isQuoted {
			text = fmt.Appendf(text, `\u%04x`, c)
		} else {
			text = append(text, c)
		}
		isQuoted = isQuoted != (c == '"' && !isEscaped)
		isEscaped = c == '\\' && !isEscaped
	}
	return k.hold(k.encoding.keyLike(k.message, text))
}

// Names lists the key's fields. The zero Key has none.
func (k Key) Names() (names []string) {
	for name := range k.members {
		names = append(names, string(name))
	}
	return names
}

// Has reports whether the key has a field, in any letter case.
func (k Key) Has(field string) bool {
	for name := range k.members {
		if strings.EqualFold(string(name), field) {
			return true
		}
	}
	return false
}

// Append adds the key to a tree.
func (k Key) Append(tree *datum.Tree) datum.Node {
	n := tree.Next()
	tree.Copy(&k.keys.tree, k.object)
	return n
}

// AppendValue adds the value of one of its fields to a tree.
func (k Key) AppendValue(tree *datum.Tree, field string) datum.Node {
	n := tree.Next()
	tree.Copy(&k.keys.tree, datum.Member(&k.keys.tree, k.object, []byte(field)))
	return n
}

// Exists is false for the zero Key.
func (k Key) Exists() bool { return k.keys != nil }

// JSON is the same for all messages of the key, whatever their encoding.
func (k Key) JSON() string { return string(k.keys.tree.AppendJSON(nil, k.object)) }

// Hash decides the key's shard. It is part of the intent's format.
func (k Key) Hash() uint64 {
	var values []datum.Node
	for _, value := range k.members {
		values = append(values, value)
	}
	return HashOf(&k.keys.tree, values, &k.keys.text)
}

// HashOf is ClickHouse's cityHash64 of the values' texts, with a zero byte between two. A value may be None.
func HashOf(tree *datum.Tree, values []datum.Node, scratch *[]byte) uint64 {
	text := slices.Delete(*scratch, 0, len(*scratch))
	var scalar datum.Scalar
	for i, n := range values {
		if i > 0 {
			text = append(text, 0)
		}
		switch {
		case n == datum.None:
		case tree.Kind(n) >= datum.Array:
			text = tree.AppendJSON(text, n)
		default:
			tree.Read(n, &scalar)
			text = scalar.AppendText(text)
		}
	}
	*scratch = text
	return city.CH64(text)
}

func (k Key) members(yield func(name []byte, value datum.Node) bool) {
	if k.keys != nil {
		k.keys.tree.Members(k.object)(yield)
	}
}
