package decode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
)

// This file has what Options.Changes adds: a column holds a NULL as NULL, or refuses it.

// ErrNull is in the error for a NULL that a change stream's column cannot hold.
var ErrNull = errors.New("it is null or empty")

func errNull(t *column.Type) error { return fmt.Errorf("%w, and %s is not Nullable", ErrNull, t) }

// copiesSource reports whether the rule's column stands for one of the source's, and not for a part of the event.
func (p *Plan) copiesSource(rule Rule) bool {
	return p.options.Changes && rule.TakesField() && !rule.From.StartsAtMessage()
}

// hasOwnDefault reports whether someone has said what stands for a NULL.
func (c *Column) hasOwnDefault() bool { return c.Expression != "" && !c.SourceDefault }

// findNullChecks lists the columns for checkNulls.
func (p *Plan) findNullChecks() {
	for i := range p.Columns {
		c, t := &p.Columns[i], p.Schema.Types[i]
		if p.copiesSource(p.ruleFor(c.Name)) && !t.HoldsNull() && !c.hasOwnDefault() && (t.Scalar() || c.SourceDefault) {
			p.nullChecks = append(p.nullChecks, i)
		}
	}
}

// checkNulls refuses a row that has given NULL to a scalar column which cannot hold it.
// An Array, Map, Tuple or JSON cannot be made Nullable, so it is left empty, and is kept from the source's default.
func (r *Rows) checkNulls() error {
	for _, i := range r.plan.nullChecks {
		b := r.builders[i]
		switch {
		case !b.DroppedNull(r.count):
		case b.Type.Scalar():
			return &Error{r.plan.Columns[i].Name, errNull(b.Type)}
		case r.ledger.strict:
			return &Error{r.plan.Columns[i].Name, errNoValue(b.Type)}
		default:
			b.Default()
		}
	}
	r.mayHaveDroppedNull = false
	return nil
}

// WiderTypesFor is WiderTypes for a change stream, with the best type first. refusal is the error of the
// column, or nil. declared gives the type of a field in the event's schema, or "".
func (p *Plan) WiderTypesFor(name string, refusal error, declared func(field string) string) []string {
	i := p.columnIndex(name)
	shardKey, _ := p.options.ShardBy.Column()
	if i < 0 || i == p.collector || name == shardKey || !p.ruleFor(name).TakesField() {
		return nil
	}

	c := &p.Columns[i]
	need := column.Need{Null: errors.Is(refusal, ErrNull), OtherKind: errors.Is(refusal, column.ErrOtherKind), KeepsNotNull: c.hasOwnDefault()}
	if path := c.Paths[0]; len(path) == 1 {
		if typ, err := column.Parse(declared(path[0]), column.TimeOptions{}); err == nil {
			need.Declared = typ
		}
	}

	wider := p.Schema.Types[i].WiderFor(need)
	if p.Schema.Types[i].HasTimeRule() { // a unit or a layout needs a time
		return slices.DeleteFunc(wider, func(typ string) bool { return strings.Contains(typ, "String") })
	}
	return wider
}
