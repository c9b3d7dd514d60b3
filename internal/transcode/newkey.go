package transcode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/table"
)

// ErrNoOrder is in the error for a change stream's new table whose sorting key is not known.
// Under a wrong one, the engine would take different rows for versions of one.
var ErrNoOrder = errors.New("nothing says which columns identify a row")

// NewSortingKey names the columns of a missing table that take the fields of its events' key.
// It returns none if the messages are no change events, or if the configuration has the order.
func (p *Plans) NewSortingKey(at int, keyFields []string, columns []table.Column) ([]string, error) {
	plan, options := p.Tables[at], &p.transcoder.options
	if !plan.Table.Missing || options.Debezium == nil || options.Growth.HasOrder {
		return nil, nil
	}

	const remedies = "create the table by hand, which a running mapping notices; or set schema.order_by"
	if len(keyFields) == 0 {
		return nil, fmt.Errorf("%s is not created, because %w: its events have no key with fields; %s; "+
			"or give them a key with the connector's message.key.columns, take a new snapshot, and skip the older events with sink seek",
			plan.Table.Name, ErrNoOrder, remedies)
	}

	var key []string
	for _, field := range keyFields {
		name := newColumnOfKey(field, columns, plan.Pending)
		if name == "" {
			return nil, fmt.Errorf("%s is not created, because %w: no column takes the field %q of the events' key; %s; "+
				"or give that field a column, like {name: NAME, from: $key.%[3]s} in columns", plan.Table.Name, ErrNoOrder, field, remedies)
		}
		key = append(key, name)
	}
	return key, nil
}

// newColumnOfKey finds the column that takes a field of the key whole, or returns "". The field's own spelling comes first.
func newColumnOfKey(field string, columns []table.Column, rules []decode.Rule) string {
	var folded string
	for _, c := range columns {
		switch taken := keyFieldTakenBy(c.Name, rules); {
		case taken == field:
			return c.Name
		case folded == "" && strings.EqualFold(taken, field):
			folded = c.Name
		}
	}
	return folded
}

// keyFieldTakenBy names the field of the row or of the key that a column takes whole, or returns "".
func keyFieldTakenBy(column string, rules []decode.Rule) string {
	at := slices.IndexFunc(rules, func(rule decode.Rule) bool { return rule.Name == column })
	if at < 0 {
		return column
	}

	switch rule := rules[at]; {
	case !rule.TakesField():
		return ""
	case len(rule.From) == 0:
		return column
	case len(rule.From) == 1 && !rule.From.IsSpecial(), len(rule.From) == 2 && rule.From.StartsAtKey():
		return rule.From[len(rule.From)-1]
	}
	return ""
}

// isControl reports whether the current message is an event that changes no row.
func (f *fieldFinder) isControl() bool {
	stream := f.dispatcher.stream
	return stream != nil && stream.events.Kind() == debezium.Control
}

// NeedsTable reports whether a content that was made for a missing table has anything but
// control events and skipped tombstones. A change that the filter drops counts too.
func (c *Content) NeedsTable() bool { return c.hasChanges || c.Tally.DeadLetters > 0 }
