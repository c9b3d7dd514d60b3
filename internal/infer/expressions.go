package infer

import (
	"fmt"
	"strings"

	"chsink/internal/table"
)

// Expression is SQL from the configuration that goes into a CREATE TABLE.
type Expression struct {
	Key, SQL string
	// HasAction says that it is a TTL with more than a time, like TO DISK, and so cannot stand in a SELECT.
	HasAction bool

	example string
}

// Expressions lists those of partition_by and ttl that are set.
func (s Storage) Expressions() (set []Expression) {
	if s.PartitionBy != "" {
		set = append(set, Expression{Key: "partition_by", SQL: s.PartitionBy, example: "toYYYYMM(at)"})
	}
	if s.TTL != "" {
		set = append(set, Expression{Key: "ttl", SQL: s.TTL, HasAction: hasAction.MatchString(s.TTL), example: "at + INTERVAL 30 DAY"})
	}
	return set
}

// ExplainRefusal adds to the server's error the keys that may have caused it, and the columns that they can use.
func ExplainRefusal(refusal error, suspects []Expression, columns []table.Column) error {
	if len(suspects) == 0 {
		return refusal
	}

	var hints, names []string
	for _, e := range suspects {
		hints = append(hints, fmt.Sprintf("schema.%s is %q, and must be a ClickHouse expression over the table's columns, like %s: %s", e.Key, e.SQL, e.Key, e.example))
	}
	for _, c := range columns {
		names = append(names, c.Name)
	}
	return fmt.Errorf("%w; %s; the messages give the columns %s", refusal, strings.Join(hints, "; "), strings.Join(names, ", "))
}
