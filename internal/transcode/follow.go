package transcode

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/format"
	"chsink/internal/table"
	"chsink/source"
)

// followSchema is offerWidening for a change stream. Where no column may be altered, the reason says how to do that by hand.
func (d *Decoder) followSchema(m *source.Message, cause error, content *Content) error {
	if d.conflictOf(cause) == (conflict{}) {
		return cause
	}

	var fields []format.Field
	if d.dispatcher.record != nil {
		fields = d.fields.declaredFields()
	}
	widenings, remedy := d.widener.follow(m, fields)

	if d.plans.transcoder.options.Growth.Widen {
		content.widenings = addWidenings(content.widenings, widenings...)
	} else if len(widenings) > 0 {
		remedy = fmt.Errorf("set schema.on_conflict: widen, or run: %s", d.plans.alterStatements(widenings))
	}
	if remedy == nil {
		return cause
	}

	name, reason := decode.Explain(cause)
	return &decode.Error{Column: name, Err: &explained{reason + "; " + remedy.Error(), cause}}
}

// explained is an error with more words than its cause.
type explained struct {
	text  string
	cause error
}

func (e *explained) Error() string { return e.text }
func (e *explained) Unwrap() error { return e.cause }

// follow returns the widenings that a change needs, or nil if none would do. Its error adds to the message's reason.
// It mends one refusal after the other, as a column can lack both NULL and room, and no one type is the widest.
func (w *widener) follow(m *source.Message, fields []format.Field) ([]Widening, error) {
	var found []Widening
	for outcome := w.try(m, nil); !outcome.passes; {
		if refusal := w.plans.barred[outcome.conflict.column]; refusal != nil {
			return nil, refusal
		}

		found, outcome = w.mend(m, found, outcome, fields)
		if found == nil {
			return nil, nil
		}
		if len(found) > maxWidenings {
			return nil, errTooManyWidenings
		}
	}
	return found, nil
}

// mend adds to the widenings the best one that gets a message past a refusal. It returns nil if there is none.
func (w *widener) mend(m *source.Message, found []Widening, refused trialOutcome, fields []format.Field) ([]Widening, trialOutcome) {
	trial, err := w.trialOf(found)
	if err != nil || refused.conflict == (conflict{}) {
		return nil, refused
	}

	target, name := refused.conflict.target, refused.conflict.column
	found = slices.Clone(found)
	at := slices.IndexFunc(found, func(other Widening) bool { return other.Target == target && other.Old.Name == name })
	if at < 0 {
		old := w.plans.Tables[target].Table.Column(name)
		at = len(found)
		found = append(found, Widening{Target: target, Old: old, Wider: old})
	}

	declared := func(field string) string { return fieldNamed(fields, field).Type }
	for _, typ := range trial.plans.Tables[target].WiderTypesFor(name, refused.refusal, declared) {
		found[at].Wider.Type = typ
		found[at].rank++
		if outcome := w.try(m, found); outcome != refused {
			return found, outcome
		}
	}
	return nil, refused
}

// sortOfRefusal returns the sentinel within an error that calls for types of its own, or nil.
func sortOfRefusal(err error) error {
	for _, sentinel := range []error{decode.ErrNull, column.ErrOtherKind} {
		if errors.Is(err, sentinel) {
			return sentinel
		}
	}
	return nil
}

// fieldNamed prefers the exact name to another letter case. It returns the zero Field if there is neither.
func fieldNamed(fields []format.Field, name string) (found format.Field) {
	for _, field := range fields {
		if field.Name == name {
			return field
		}
		if strings.EqualFold(field.Name, name) {
			found = field
		}
	}
	return found
}

// alterStatements writes one for each table that has widenings.
func (p *Plans) alterStatements(widenings []Widening) string {
	var statements []string
	for target, plan := range p.Tables {
		var clauses []string
		for _, w := range widenings {
			if w.Target == target {
				clauses = append(clauses, "MODIFY COLUMN "+table.Identifier(w.Old.Name)+" "+w.Wider.Type)
			}
		}
		if len(clauses) > 0 {
			statements = append(statements, "ALTER TABLE "+plan.Table.Name.SQL()+" "+strings.Join(clauses, ", "))
		}
	}
	return strings.Join(statements, "; ")
}
