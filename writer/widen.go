package writer

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// An ALTER cannot say which type it expects to change, so an instance with an old view of a table
// could narrow a column that another has widened further. Each widening therefore also adds a
// constraint that checks nothing, named after the column and its old type. The server refuses the
// whole of a second ALTER from that type.

// wideningMark names that constraint. The name is a stored format, of version 1.
func wideningMark(c table.Column) string {
	return fmt.Sprintf("chsink_widened_1_%08x", crc32.ChecksumIEEE([]byte(c.Name+" "+c.Type)))
}

// WhyNotWiden returns the reason why a column must stay as it is, as far as the table's definition tells.
func (w *Writer) WhyNotWiden(ctx context.Context, name table.Name, old table.Column) (refusal string, err error) {
	_, s, err := w.reference(ctx, name)
	if err != nil {
		return "", err
	}
	_, refusal, err = mayWiden(ctx, s, name, old)
	return refusal, err
}

// mayWiden gives neither leave nor a refusal if the column no longer has the old type.
func mayWiden(ctx context.Context, s *server, name table.Name, old table.Column) (may bool, refusal string, err error) {
	// The definition is read first. With a mark in it, the columns read afterwards have changed too.
	d, err := s.catalog.definition(ctx, name)
	if err != nil {
		return false, "", err
	}
	current, _, err := s.catalog.current(ctx, name)
	if err != nil || current.Column(old.Name).Type != old.Type {
		return false, "", err
	}
	refusal = whyNotWiden(d, old)
	return refusal == "", refusal, nil
}

// Widen gives a column a wider type, unless it no longer has the old one. Then it spreads the
// table. If the column must stay as it is, it returns the reason.
func (w *Writer) Widen(ctx context.Context, name table.Name, old, wider table.Column) (refusal string, err error) {
	_, s, err := w.reference(ctx, name)
	if err != nil {
		return "", err
	}
	if may, refusal, err := mayWiden(ctx, s, name, old); !may {
		return refusal, err
	}

	err = widen(ctx, s, name, old, wider)
	if refusesType(codeOf(err)) {
		return "the server refuses that: " + err.Error(), nil
	}
	if err != nil {
		return "", err
	}
	w.Spread(ctx, name)
	return "", nil
}

// refusesType reports whether an ALTER has failed over the new type, as for a codec that does not suit it.
func refusesType(code int) bool {
	return slices.Contains([]int{
		codeBadArguments, codeIllegalTypeOfArgument, codeIllegalColumn, codeNotImplemented, codeTypeMismatch, codeCannotConvertType,
		codeIllegalSyntaxForCodecType, codeAlterOfColumnIsForbidden,
	}, code)
}

// whyNotWiden is empty if nothing but the column itself would change.
func whyNotWiden(d *sqltext.Definition, c table.Column) string {
	switch mark := wideningMark(c); {
	case !d.IsMergeTree():
		return "the table is no MergeTree"
	case strings.Contains(d.Engine, "Summing") || strings.Contains(d.Engine, "Graphite"):
		return "the table's engine merges columns by their types"
	case len(d.Views) > 0:
		return fmt.Sprintf("the view %s reads the table, and its target might not hold the new values", d.Views[0])
	case sqltext.Mentions(d.Create, c.Name) > 1:
		return "a key, an index, a constraint, a TTL or another column uses it"
	case strings.Contains(d.Create, mark):
		return fmt.Sprintf("it was widened from %s before, and has been changed back; to allow it again, drop the constraint %s", c.Type, mark)
	}
	return ""
}

// widen does nothing if someone else has widened the column from the same type.
func widen(ctx context.Context, s *server, name table.Name, old, wider table.Column) error {
	mark := wideningMark(old)
	statement := fmt.Sprintf("ALTER TABLE %s ADD CONSTRAINT %s ASSUME 1, MODIFY COLUMN %s %s", name.SQL(), mark, table.Identifier(old.Name), wider.Type)
	if wider.Inferred {
		statement += " COMMENT " + table.Literal(table.InferredMark+wider.Type)
	}

	err := s.define(ctx, name, statement)
	if codeOf(err) == codeIllegalColumn && strings.Contains(err.Error(), "constraint "+mark) {
		return nil
	}
	return err
}

// widenLike gives one server the types that the reference server's columns have been widened to.
func widenLike(ctx context.Context, reference, s *server, wanted, own *table.Table) error {
	for _, old := range own.Columns {
		wider := wanted.Column(old.Name)
		if wider.Type == "" || wider.Type == old.Type {
			continue
		}

		d, err := reference.catalog.definition(ctx, wanted.Name)
		if err == nil && strings.Contains(d.Create, wideningMark(old)) {
			err = widen(ctx, s, wanted.Name, old, wider)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
