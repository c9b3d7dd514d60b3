package debezium

import (
	"chsink/internal/datum"
	"chsink/internal/format"
)

// Fields lists what the row's schema declares, with the defaults.
func (j *jsonRow) Fields() []format.Field {
	fields := j.schema.fields()
	for i := range fields {
		fields[i].Default = j.defaultOf(j.schema.member(fields[i].Name))
	}
	return fields
}

// defaultOf converts a field's default as it would a value. It is empty if there is no valid one.
func (j *jsonRow) defaultOf(s *connectSchema) string {
	if len(s.Default) == 0 {
		return ""
	}

	var tree datum.Tree
	if err := j.appendValue(&tree, s.Default, s); err != nil {
		return ""
	}

	for s.Items != nil {
		s = s.Items
	}
	return tree.DefaultJSON(0, s.logical)
}
