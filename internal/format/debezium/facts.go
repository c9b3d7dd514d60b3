package debezium

// Kind is that of the event which was last opened without an error.
func (r *Reader) Kind() Kind { return r.kind }

// HasBefore reports whether the event has the row as it was.
func (r *Reader) HasBefore() bool {
	old, err := r.partOf(before)
	return old != nil && err == nil
}

// Origin is the table that an event comes from. Each part is empty if the event does not say.
type Origin struct{ Connector, Schema, Table string }

// Origin names the source's table.
func (s *Source) Origin() Origin {
	return Origin{Connector: s.fact("connector"), Schema: s.fact("schema"), Table: s.fact("table")}
}
