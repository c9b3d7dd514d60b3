package debezium

// Kind is that of the event which was last opened without an error.
func (r *Reader) Kind() Kind { return r.kind }
