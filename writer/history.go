package writer

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/history"
	"chsink/internal/table"
	"chsink/writer/internal/sqltext"
)

// keyListBytes keeps a query for keys well below the server's usual max_query_size.
const keyListBytes = 128 << 10

// ReadHistory visits some keys' rows on every server, as any replica may have the latest.
// Calls of visit do not overlap, and it may be given a row several times.
func (w *Writer) ReadHistory(ctx context.Context, q *history.Query, visit func(history.Row) error) error {
	shards, err := w.Shards(ctx)
	if err != nil {
		return err
	}
	var servers []*server
	for _, shard := range shards {
		servers = append(servers, shard.servers...)
	}

	var turn sync.Mutex
	outcomes := onEach(servers, func(_ int, s *server) error {
		return readHistory(ctx, s, q, func(row history.Row) error {
			turn.Lock()
			defer turn.Unlock()
			return visit(row)
		})
	})
	return errors.Join(outcomes...)
}

func readHistory(ctx context.Context, s *server, q *history.Query, visit func(history.Row) error) error {
	t := q.Plan.Table
	balanced, err := s.sampler.isBalanced(ctx)
	isShared := (&sqltext.Definition{Engine: t.Keys.Engine}).IsShared()
	switch {
	case err != nil:
		return err
	case balanced && !isShared:
		return fmt.Errorf("%w: %s answers as several servers, of which one may be behind; list them in addresses", history.ErrUnreadable, s.address)
	}

	for first := 0; first < len(q.Keys); {
		list, count := keyList(q.Keys[first:], first)
		first += count
		err := s.sql.query(ctx, historySQL(q, list, isShared), func(rows driver.Rows) error {
			var row history.Row
			if err := rows.Scan(&row.Key, &row.Version, &row.IsDeleted, &row.Values); err != nil {
				return err
			}
			return visit(row)
		})
		if err != nil && !IsMissing(err) {
			return explainUnreadable(err, s, t.Name)
		}
	}
	return nil
}

// explainUnreadable marks the errors that asking the same again would not end.
func explainUnreadable(err error, s *server, name table.Name) error {
	switch codeOf(err) {
	case codeMemoryLimitExceeded:
		return fmt.Errorf("%w: %w", history.ErrTooMuch, err)
	case codeAccessDenied:
		return fmt.Errorf("%w: run GRANT SELECT ON %s TO %s", history.ErrUnreadable, name.SQL(), table.Identifier(s.user))
	case codeSettingConstraintViolation, codeIllegalTypeOfArgument, codeNotImplemented:
		return fmt.Errorf("%w: %w", history.ErrUnreadable, err)
	}
	return err
}

// keyList spells as many keys as one query takes, each with its number and its versions.
func keyList(keys []history.Key, firstNumber int) (list string, count int) {
	var text []byte
	for ; count < len(keys) && len(text) < keyListBytes; count++ {
		key := keys[count]
		text = fmt.Appendf(text, ",(%d,%d,%d", firstNumber+count, key.First, key.Last)
		for _, value := range key.Values {
			text = append(hex.AppendEncode(append(text, ",'"...), value), '\'')
		}
		text = append(text, ')')
	}
	return string(text[1:]), count
}

func historySQL(q *history.Query, list string, isShared bool) string {
	plan, prefix := q.Plan, sqltext.UnusedPrefix(q.Plan.Table)
	var stored, asked, typed, equal, values []string
	for n, i := range q.KeyColumns {
		name, alias := table.Identifier(plan.Columns[i].Name), fmt.Sprintf("%sk%d", prefix, n)
		stored, asked = append(stored, name), append(asked, alias)
		typed = append(typed, fromBytes(fmt.Sprintf("unhex(entry.%d)", 4+n), plan.Schema.Types[i])+" AS "+alias)
		equal = append(equal, fmt.Sprintf("kept.%s = asked.%[1]s", alias))
	}
	for _, i := range q.Columns {
		values = append(values, asText(plan, i))
	}

	own := slices.Clone(stored)
	for n := range own {
		own[n] += " AS " + asked[n]
	}
	settings := "output_format_json_quote_64bit_integers = 0, output_format_json_quote_denormals = 1, date_time_output_format = 'iso', use_query_cache = 0"
	if isShared {
		settings += ", select_sequential_consistency = 1"
	}

	// The rows up to a key's first version are one group, and so are those after its last.
	return fmt.Sprintf(`WITH asked AS (
			SELECT toUInt32(entry.1) AS number, toUInt64(entry.2) AS first, toUInt64(entry.3) AS last, %[1]s FROM (SELECT arrayJoin([%[2]s]) AS entry)
		)
		SELECT number, %[3]sversion, %[3]sdeleted, %[3]svalues FROM (
			SELECT %[4]s, toUInt64(%[5]s) AS %[3]sversion, toBool(%[6]s) AS %[3]sdeleted, CAST([%[7]s], 'Array(Nullable(String))') AS %[3]svalues
			FROM %[8]s WHERE (%[9]s) IN (SELECT %[10]s FROM asked)
		) AS kept INNER JOIN asked ON %[11]s
		ORDER BY %[3]sversion DESC, %[3]sdeleted
		LIMIT 1 BY number, %[3]sversion > last, if(%[3]sversion > first AND %[3]sversion <= last, %[3]sversion, 0)
		SETTINGS final = 0, max_block_size = 256, %[12]s`,
		strings.Join(typed, ", "), list, prefix, strings.Join(own, ", "), table.Identifier(q.VersionColumn), table.Identifier(q.DeletedColumn),
		strings.Join(values, ", "), plan.Table.Name.SQL(), strings.Join(stored, ", "), strings.Join(asked, ", "), strings.Join(equal, " AND "), settings)
}

// fromBytes is the value of a type that has these bytes.
func fromBytes(bytes string, t *column.Type) string {
	name := table.Literal(t.String())
	switch t.Kind {
	case column.String, column.FixedString:
		return fmt.Sprintf("CAST(%s, %s)", bytes, name)
	case column.IPv6:
		return fmt.Sprintf("CAST(toFixedString(%s, 16), %s)", bytes, name)
	case column.IPv4:
		return fmt.Sprintf("CAST(reinterpretAsUInt32(%s), %s)", bytes, name)
	case column.Bool, column.Enum:
		return fmt.Sprintf("CAST(reinterpretAsInt%d(%s), %s)", 8*t.Width(), bytes, name)
	case column.Date:
		return fmt.Sprintf("CAST(addDays(toDate32(0), reinterpretAsInt32(%s)), %s)", bytes, name)
	default:
		return fmt.Sprintf("reinterpret(%s, %s)", bytes, name)
	}
}

// asText is a column's value as history.Row has it.
func asText(plan *decode.Plan, i int) string {
	name := table.Identifier(plan.Columns[i].Name)
	if plan.IsText(i) {
		return fmt.Sprintf("CAST(%s, 'Nullable(String)')", name)
	}
	return fmt.Sprintf("toJSONString(%s)", name)
}

// FindDeadLetters visits the letters that a search finds and that have not been replayed, from every server of the first shard.
func (w *Writer) FindDeadLetters(ctx context.Context, search history.Search, visit func(*decode.Letter) error) error {
	shards, err := w.Shards(ctx)
	if err != nil {
		return err
	}

	const hashesPerQuery = keyListBytes / len("18446744073709551615,")
	for _, s := range shards[0].servers {
		for hashes := range slices.Chunk(search.KeyHashes, hashesPerQuery) {
			list := strings.ReplaceAll(fmt.Sprint(hashes), " ", ",")
			where := fmt.Sprintf("mapping = %s AND topic = %s AND offset <= %d AND %s IN %s AND state != 'replayed'",
				table.Literal(search.Mapping), table.Literal(search.Topic), search.LastOffset, history.KeyHashSQL, list)
			err := s.sql.query(ctx, selectLetters(search.Table, where, ""), func(row driver.Rows) error {
				letter, err := scanLetter(row, search.Mapping)
				if err != nil {
					return err
				}
				return visit(letter)
			})
			if err != nil && !IsMissing(err) {
				return explainUnreadable(err, s, search.Table)
			}
		}
	}
	return nil
}
