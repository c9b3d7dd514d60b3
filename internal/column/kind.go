package column

// Kind is a family of types that share their value rules. The order of the constants means nothing.
type Kind uint8

// The kinds. Each needs an entry in traitsOf.
const (
	Int Kind = iota
	Uint
	Float
	Decimal
	Bool
	String
	FixedString
	Enum
	UUID
	IPv4
	IPv6
	Date
	DateTime
	Clock // Time and Time64
	Array
	Map
	Tuple
	Variant
	Dynamic
	JSON

	// KindCount is the number of kinds. It stays last.
	KindCount
)

// traits is what code that serves all kinds needs to know about one of them.
type traits struct {
	name string

	scalar   bool
	numeric  bool
	integer  bool
	temporal bool
	textual  bool
	// signed says that the stored bits are two's complement. So are those of a date or time
	// whose range starts before 1970.
	signed bool

	hash  keyHash
	spell func(*Type, storedValue) string // for a scalar

	token    Token
	shortcut Shortcut

	// A Variant tries its members in the order of generality + perByte * width.
	generality, perByte int
}

// traitsOf has the traits of each kind.
//
//nolint:gochecknoglobals // a table that is only read; the hot paths cannot afford to build it
var traitsOf = [KindCount]traits{
	Int: {
		name: "Int", scalar: true, numeric: true, integer: true, signed: true, hash: wordUpTo8, spell: spellExact,
		token: NumberToken, shortcut: IntegerShortcut, generality: 301, perByte: 2,
	},
	Uint: {
		name: "UInt", scalar: true, numeric: true, integer: true, hash: wordUpTo8, spell: spellExact,
		token: NumberToken, shortcut: IntegerShortcut, generality: 300, perByte: 2,
	},
	Float: {
		name: "Float", scalar: true, numeric: true, hash: wordUpTo8, spell: spellFloat,
		token: NumberToken, shortcut: FloatShortcut, generality: 500, perByte: 1,
	},
	Decimal: {
		name: "Decimal", scalar: true, numeric: true, signed: true, hash: allBytes, spell: spellExact,
		token: NumberToken, generality: 400, perByte: 1,
	},
	Bool: {
		name: "Bool", scalar: true, hash: wordUpTo8, spell: spellBool,
		token: BoolToken, shortcut: BoolShortcut, generality: 100, perByte: 1,
	},
	String: {
		name: "String", scalar: true, textual: true, hash: allBytes, spell: spellBytes,
		token: TextToken, shortcut: StringShortcut, generality: 700,
	},
	FixedString: {
		name: "FixedString", scalar: true, textual: true, hash: allBytes, spell: spellBytes,
		token: TextToken, shortcut: TextShortcut, generality: 600,
	},
	Enum: {
		name: "Enum", scalar: true, signed: true, hash: wordUpTo8, spell: spellEnum,
		token: TextToken, shortcut: TextShortcut, generality: 100, perByte: 1,
	},
	UUID: {
		name: "UUID", scalar: true, hash: allBytes, spell: spellUUID,
		token: TextToken, shortcut: TextShortcut, generality: 100, perByte: 1,
	},
	IPv4: {
		name: "IPv4", scalar: true, hash: wordUpTo8, spell: spellIPv4,
		token: TextToken, shortcut: TextShortcut, generality: 100, perByte: 1,
	},
	IPv6: {
		name: "IPv6", scalar: true, hash: allBytes, spell: spellIPv6,
		token: TextToken, shortcut: TextShortcut, generality: 100, perByte: 1,
	},
	Date: {
		name: "Date", scalar: true, temporal: true, hash: wordUpTo8, spell: spellDate,
		token: DateToken, shortcut: TextShortcut, generality: 100, perByte: 1,
	},
	DateTime: {
		name: "DateTime", scalar: true, temporal: true, hash: wordUpTo4, spell: spellDateTime,
		token: TimeToken, shortcut: TextShortcut, generality: 200, perByte: 1,
	},
	Clock: {
		name: "Time", scalar: true, signed: true, hash: allBytes, spell: spellClock,
		token: ClockToken, shortcut: TextShortcut, generality: 250, perByte: 1,
	},

	Array:   {name: "Array", token: ArrayToken, generality: 100},
	Map:     {name: "Map", token: ObjectToken, generality: 100},
	Tuple:   {name: "Tuple", token: TupleToken},
	Variant: {name: "Variant", token: AnyToken, generality: 10000},
	Dynamic: {name: "Dynamic", token: AnyToken, generality: 10000},
	JSON:    {name: "JSON", token: ObjectToken, generality: 10000},
}

// String names the kind. The names go into stored fingerprints, so they must not change.
func (k Kind) String() string { return traitsOf[k].name }

// Numeric reports whether the kind holds numbers: integers, floats or decimals.
func (k Kind) Numeric() bool { return traitsOf[k].numeric }

// Integer reports whether the kind holds only whole numbers.
func (k Kind) Integer() bool { return traitsOf[k].integer }

// Temporal reports whether the kind holds dates or points in time.
func (k Kind) Temporal() bool { return traitsOf[k].temporal }

// Textual reports whether the kind keeps any text as it is.
func (k Kind) Textual() bool { return traitsOf[k].textual }

// Token is the form of JSON value that is the kind's own.
func (k Kind) Token() Token { return traitsOf[k].token }

// Token is a form of JSON value. A Variant prefers the members whose own form a value has.
type Token uint8

// The tokens.
const (
	BoolToken Token = iota + 1
	NumberToken
	TextToken
	DateToken  // text that names a day
	TimeToken  // text that names a day, with or without a time
	ClockToken // text that names a time of day
	ArrayToken
	TupleToken // an array, or an object with no keys but the members' names
	ObjectToken
	AnyToken
)

// Shortcut is the usual JSON spelling of a type's values, which can be read in one pass.
type Shortcut uint8

// The shortcuts, each with the Builder method that takes what it reads.
const (
	NoShortcut      Shortcut = iota
	StringShortcut           // String
	TextShortcut             // Text
	IntegerShortcut          // Integer
	FloatShortcut            // Fraction
	BoolShortcut             // Flag
)

// Shortcut is that of the type's kind, unless the type's width rules it out.
func (t *Type) Shortcut() Shortcut {
	shortcut := traitsOf[t.Kind].shortcut
	if shortcut == IntegerShortcut && !t.SmallInteger() || shortcut == FloatShortcut && !t.IsFloat64() {
		return NoShortcut
	}
	return shortcut
}

// keyHash says what ClickHouse's cityHash64 takes a value for: its bytes, or one 64-bit word.
// The zero keyHash is for a kind that cannot be a shard key.
type keyHash uint8

const (
	allBytes  keyHash = iota + 1
	wordUpTo4         // a word for a type of up to 4 bytes, and the bytes of a wider one
	wordUpTo8         // likewise up to 8
)

// HashedAsWord reports whether ClickHouse's cityHash64 pads a value of the type with zeros
// and mixes it as one word. It hashes the bytes of any other.
func (t *Type) HashedAsWord() bool {
	hash := traitsOf[t.Kind].hash
	return hash == wordUpTo4 && t.size <= 4 || hash == wordUpTo8 && t.size <= 8
}

// Generality ranks the type by how many values it accepts, as the server does for the members
// of a Variant: narrow before wide, exact before approximate, and String last of the scalars.
func (t *Type) Generality() int {
	own := &traitsOf[t.Kind]
	rank := own.generality + own.perByte*t.size
	if t.Kind == Array || t.Kind == Map {
		rank += t.Elems[len(t.Elems)-1].Generality()
	}
	return rank
}
