package debezium

import (
	"encoding/json"
	"fmt"
	"strconv"

	"chsink/internal/datum"
	"chsink/internal/format"
	"chsink/internal/table"
)

// connectSchema is what Kafka Connect's JSON converter puts beside a payload.
type connectSchema struct {
	Type, Name, Field   string
	Optional            bool
	Parameters          map[string]string
	Fields              []*connectSchema
	Items, Keys, Values *connectSchema
	Default             json.RawMessage

	logical datum.Logical
}

func parseSchema(text []byte) (*connectSchema, error) {
	s := &connectSchema{}
	if err := json.Unmarshal(text, s); err != nil {
		return nil, fmt.Errorf("the schema beside the payload: %w", err)
	}
	return s, s.complete()
}

// complete works out the logical type of the schema, and of those within it.
func (s *connectSchema) complete() (err error) {
	if s == nil {
		return nil
	}

	s.logical = datum.ConnectLogical(s.Name)
	if s.logical.Meaning == datum.Bits {
		s.logical.Precision, _ = strconv.Atoi(s.Parameters["length"]) // it is optional
	}
	if s.logical.Meaning == datum.Decimal {
		s.logical.Precision, _ = strconv.Atoi(s.Parameters["connect.decimal.precision"]) // it is optional
		if s.logical.Scale, err = strconv.Atoi(s.Parameters["scale"]); err != nil {
			return fmt.Errorf("the schema gives the decimal %s no scale", s.Field)
		}
	}

	for _, inner := range append([]*connectSchema{s.Items, s.Keys, s.Values}, s.Fields...) {
		if err := inner.complete(); err != nil {
			return err
		}
	}
	return nil
}

// member is the schema of a struct's field or a map's value. It is nil if that is not
// declared, or if s is nil.
func (s *connectSchema) member(name string) *connectSchema {
	if s == nil {
		return nil
	}
	for _, f := range s.Fields {
		if f != nil && f.Field == name {
			return f
		}
	}
	return s.Values
}

// isPlain reports whether a single value means just what its JSON says.
func (s *connectSchema) isPlain() bool {
	return s.Type != "bytes" && s.logical.Meaning == datum.Plain && !s.logical.MayHaveAlias()
}

// columnType is the ClickHouse type that suits the schema.
func (s *connectSchema) columnType() string {
	if s == nil {
		return "Dynamic"
	}

	var typ string
	switch s.Type {
	case "int8", "int16", "int32", "int64":
		typ = "Int" + s.Type[3:]
	case "float":
		typ = "Float32"
	case "double":
		typ = "Float64"
	case "boolean":
		typ = "Bool"
	case "array":
		typ = "Array(" + s.Items.columnType() + ")"
	case "map":
		typ = "Map(String, " + s.Values.columnType() + ")"
	default:
		for _, f := range s.fields() {
			typ += ", " + table.Identifier(f.Name) + " " + f.Type
		}
		if typ == "" {
			typ = "String"
		} else {
			typ = "Tuple(" + typ[2:] + ")"
		}
	}

	typ = s.logical.Type(typ)
	if s.Optional {
		return format.Nullable(typ)
	}
	return typ
}

func (s *connectSchema) fields() (fields []format.Field) {
	for i := 0; s != nil && i < len(s.Fields); i++ {
		if f := s.Fields[i]; f != nil {
			fields = append(fields, format.Field{Name: f.Field, Type: f.columnType()})
		}
	}
	return fields
}
