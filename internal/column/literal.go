package column

import (
	"encoding/binary"
	"math"
	"strconv"
	"strings"
	"time"
)

// NullLiteral is how the server prints NULL.
const NullLiteral = "NULL"

// Literals reads one column of a block back, and spells each value as the server does in FORMAT
// Values. A JSON is spelled as it is sent. spellDynamic gets what Builder.Encoded got for a Dynamic.
//
// It is made for tests, and is not quick. The client libraries cannot stand in for it, as they
// do not read the self-describing member of a Dynamic.
func (s *Schema) Literals(block Block, column int, spellDynamic func(t *Type, encoded []byte) string) []string {
	r := &blockReader{block: block, next: s.forms[column].firstStream, spellDynamic: spellDynamic}
	return r.column(s.Types[column], block.Rows)
}

// blockReader takes the streams of one column in the order of wireForm.describe.
type blockReader struct {
	block        Block
	next         int
	spellDynamic func(*Type, []byte) string
}

func (r *blockReader) nextStream() []byte {
	r.next++
	return r.block.stream(r.next - 1)
}

func (r *blockReader) column(t *Type, rows int) []string {
	nulls := r.nextStream()
	data := r.nextStream()

	var values []string
	switch {
	case t.LowCardinality:
		values = dictionaryLiterals(t, data, rows)
	case t.Kind == Array || t.Kind == Map:
		values = r.lists(t, data, rows)
	case t.Kind == Tuple:
		values = r.tuples(t, rows)
	case t.Kind == Variant:
		values = r.variants(t, data)
	case t.Kind == Dynamic:
		values = r.dynamics(t, data)
	default:
		values, _ = scalarLiterals(t, data, rows)
	}

	for row, isNull := range nulls {
		if isNull != 0 {
			values[row] = NullLiteral
		}
	}
	return values
}

// lists reads an Array or a Map, by the offset at which each row ends.
func (r *blockReader) lists(t *Type, offsets []byte, rows int) []string {
	ends := make([]int, rows+1)
	for row := range rows {
		ends[row+1] = int(binary.LittleEndian.Uint64(offsets[8*row:]))
	}

	opening, closing := "[", "]"
	items := r.column(t.Elems[0], ends[rows])
	if t.Kind == Map {
		opening, closing = "{", "}"
		for i, value := range r.column(t.Elems[1], ends[rows]) {
			items[i] += ":" + value
		}
	}

	values := make([]string, rows)
	for row := range values {
		values[row] = opening + strings.Join(items[ends[row]:ends[row+1]], ",") + closing
	}
	return values
}

func (r *blockReader) tuples(t *Type, rows int) []string {
	members := make([][]string, rows)
	for _, elem := range t.Elems {
		for row, value := range r.column(elem, rows) {
			members[row] = append(members[row], value)
		}
	}

	values := make([]string, rows)
	for row := range values {
		values[row] = "(" + strings.Join(members[row], ",") + ")"
	}
	return values
}

func (r *blockReader) variants(t *Type, discriminators []byte) []string {
	values := make([]string, len(discriminators))
	rowsOf := map[byte][]int{}
	for row, member := range discriminators {
		values[row] = NullLiteral
		rowsOf[member] = append(rowsOf[member], row)
	}

	for member, elem := range t.Elems {
		rows := rowsOf[byte(member)]
		for i, value := range r.column(elem, len(rows)) {
			values[rows[i]] = value
		}
	}
	return values
}

func (r *blockReader) dynamics(t *Type, discriminators []byte) []string {
	r.nextStream() // its one member has no nulls
	data := r.nextStream()

	values := make([]string, len(discriminators))
	for row, member := range discriminators {
		values[row] = NullLiteral
		if member != nullMember {
			var encoded []byte
			encoded, data = CutString(data)
			values[row] = r.spellDynamic(t, encoded)
		}
	}
	return values
}

// dictionaryLiterals reads what dictionary.encode has written.
func dictionaryLiterals(t *Type, data []byte, rows int) []string {
	if rows == 0 {
		return nil
	}
	width := 1 << data[0]
	entries, rest := scalarLiterals(t, data[16:], int(binary.LittleEndian.Uint64(data[8:])))
	if t.Nullable {
		entries[0] = NullLiteral
	}

	indexes := rest[8:]
	values := make([]string, rows)
	for row := range values {
		var index [4]byte
		copy(index[:width], indexes[row*width:])
		values[row] = entries[binary.LittleEndian.Uint32(index[:])]
	}
	return values
}

func scalarLiterals(t *Type, data []byte, count int) (values []string, rest []byte) {
	values = make([]string, count)
	for i := range values {
		values[i], data = t.CutLiteral(data)
	}
	return values, data
}

// CutString takes bytes that follow their length off the start of data.
func CutString(data []byte) (value, rest []byte) {
	length, width := binary.Uvarint(data)
	end := width + int(length)
	return data[width:end], data[end:]
}

// CutLiteral takes a scalar or a JSON off the start of data, and spells it as Schema.Literals does.
func (t *Type) CutLiteral(data []byte) (literal string, rest []byte) {
	if t.Kind == String || t.Kind == JSON {
		text, rest := CutString(data)
		return quoteLiteral(string(text)), rest
	}

	own := &traitsOf[t.Kind]
	value := storedValue{bytes: data[:t.size], signed: own.signed || t.low < 0}
	return t.literal(own.spell(t, value)), data[t.size:]
}

// literal turns the text of FirstText into that of the server.
func (t *Type) literal(text string) string {
	switch {
	case t.Kind == Float:
		return floatLiteral(text, t.size)
	case t.Kind == Decimal && t.scale > 0:
		return strings.TrimSuffix(strings.TrimRight(text, "0"), ".")
	case t.Kind.Numeric() || t.Kind == Bool:
		return text
	case t.Kind == DateTime:
		at, _ := time.Parse(time.RFC3339Nano, text)
		layout := strings.TrimSuffix(time.DateTime+"."+strings.Repeat("0", t.scale), ".")
		return quoteLiteral(at.In(t.time.Zone).Format(layout))
	}
	return quoteLiteral(text)
}

// floatLiteral has the fewest digits that name the value, and an exponent only if it is very large or small.
func floatLiteral(text string, size int) string {
	bits := max(8*size, 32)
	v, _ := strconv.ParseFloat(text, bits)
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return strings.ToLower(strings.TrimPrefix(text, "+"))
	}

	const lowestPlain, highestPlain = -6, 20
	digits, exponentText, _ := strings.Cut(strconv.FormatFloat(v, 'e', -1, bits), "e")
	exponent, _ := strconv.Atoi(exponentText)
	if exponent < lowestPlain || exponent > highestPlain {
		return digits + "e" + strconv.Itoa(exponent)
	}
	return strconv.FormatFloat(v, 'f', -1, bits)
}

func quoteLiteral(text string) string {
	escapes := strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\b", `\b`, "\f", `\f`, "\n", `\n`, "\r", `\r`, "\t", `\t`, "\x00", `\0`)
	return "'" + escapes.Replace(text) + "'"
}
