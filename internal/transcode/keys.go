package transcode

import (
	"errors"
	"slices"

	"chsink/internal/datum"
	"chsink/internal/decode"
	"chsink/internal/format/avro"
	"chsink/internal/format/protobuf"
	"chsink/internal/registry"
	"chsink/source"
)

// keyReader is decode.Rows.FramedKey. It serves one goroutine.
type keyReader = func(*source.Message, *datum.Tree) (datum.Node, []byte, error)

// takesKeyFields reports whether any column has a path that starts at $key.
func (o Options) takesKeyFields() bool { return o.hasPath(decode.Path.StartsAtKey) }

// takesEnvelope reports whether any has one that starts at $.
func (o Options) takesEnvelope() bool { return o.hasPath(decode.Path.StartsAtMessage) }

func (o Options) hasPath(isSought func(decode.Path) bool) bool {
	rules := slices.Clone(o.Columns)
	for _, route := range o.Routes {
		rules = append(rules, route.Columns...)
	}
	return slices.ContainsFunc(rules, func(r decode.Rule) bool { return isSought(r.From) })
}

// keyReaders makes readers for keys that name a schema in the registry, whatever the format of the values.
// It returns nil if no such key is needed.
func keyReaders(o Options) func() keyReader {
	if o.Registry == nil || !o.takesKeyFields() {
		return nil
	}
	avroSchemas := registry.NewCache(o.Registry, "AVRO", avro.Compile, o.Log)
	protobufSchemas := registry.NewCache(o.Registry, "PROTOBUF", protobuf.Compile, o.Log)
	jsonSchemas := newJSONSchemas(o)

	return func() keyReader {
		k := &framedKeys{avro: avro.Reader{Registry: avroSchemas.Finder()}, protobuf: protobuf.NewFramedReader(protobufSchemas), json: jsonSchemas.Finder()}
		return k.read
	}
}

// framedKeys tries each kind of schema in turn, as a key's id does not tell its kind.
type framedKeys struct {
	avro     avro.Reader
	protobuf *protobuf.Reader
	json     registry.Finder[bool]
}

func (k *framedKeys) read(m *source.Message, tree *datum.Tree) (datum.Node, []byte, error) {
	if !k.json.IsFramed(m, registry.Key) {
		return datum.None, m.Key, nil
	}

	record, err := k.avro.Open(m, registry.Key)
	if err == nil {
		n, err := record.Append(tree)
		return n, nil, err
	}
	if !errors.Is(err, registry.ErrOtherKind) {
		return datum.None, nil, err
	}

	err = k.protobuf.Open(m, registry.Key)
	if err == nil {
		n, err := k.protobuf.Append(tree)
		return n, nil, err
	}
	if !errors.Is(err, registry.ErrOtherKind) {
		return datum.None, nil, err
	}

	text, err := k.json.Strip(m, registry.Key)
	return datum.None, text, err
}
