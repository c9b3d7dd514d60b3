package datum

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"strconv"
	"time"

	"chsink/internal/column"
)

// Meaning is what a schema says that a number or bytes stand for.
type Meaning uint8

// The meanings.
const (
	Plain Meaning = iota
	Days
	TimeOfDay
	Timestamp
	// WallTime is a timestamp without a zone.
	WallTime
	// ZonedText is a timestamp that is RFC 3339 text already.
	ZonedText
	UUID
	Decimal
	// ScaledDecimal is a record of a scale and a value.
	ScaledDecimal

	// The values of all meanings from here on may have an Alias.

	// Bits are bytes, the lowest first. Their Precision is the number of bits, or 0.
	Bits
	// DateText, ClockText and WallText are ISO 8601 text that ends in Z, whether or not the source has a zone.
	DateText
	ClockText
	WallText
	// Elapsed is a duration as a number, and ElapsedText one like P0Y0M1DT2H3M4S.
	Elapsed
	ElapsedText
	Year
	// Set is the names of its members, with commas between them.
	Set

	// The remaining meanings are those of records.

	// Geometry has WKB.
	Geometry
	// DateParts, TimestampParts and ClockParts have members such as year and hour, and ElapsedParts such as hours.
	DateParts
	TimestampParts
	ClockParts
	ElapsedParts
)

// IsCount reports whether the meaning is that of a whole number of days, years or parts of a second.
func (m Meaning) IsCount() bool {
	return m == Days || m == TimeOfDay || m == Timestamp || m == WallTime || m == Elapsed || m == Year
}

// Logical is a meaning with its digits after the point, of a second or of a decimal.
type Logical struct {
	Meaning          Meaning
	Scale, Precision int
	// Local says that a date or timestamp is a database's, which has no zone and may be infinite.
	Local bool
}

// MayHaveAlias reports whether values must pass through an Interpreter.
func (l Logical) MayHaveAlias() bool { return l.Meaning >= Bits || l.Meaning == ZonedText || l.Local }

// IsOfRecord reports whether the meaning is that of a record which stays one.
func (l Logical) IsOfRecord() bool { return l.Meaning >= Geometry }

// unstatedScale is for timestamps whose schema does not give their digits. SQL Server has seven.
// With nine, DateTime64 would end in 2262, before the dates that stand for "never".
const unstatedScale = 7

// ConnectLogical knows the names of Kafka Connect's and Debezium's types.
func ConnectLogical(name string) Logical {
	const connect, debezium = "org.apache.kafka.connect.data.", "io.debezium."
	switch name {
	case connect + "Date", debezium + "time.Date":
		return Logical{Meaning: Days, Local: true}
	case connect + "Time", debezium + "time.Time":
		return Logical{Meaning: TimeOfDay, Scale: 3}
	case debezium + "time.MicroTime":
		return Logical{Meaning: TimeOfDay, Scale: 6}
	case debezium + "time.NanoTime":
		return Logical{Meaning: TimeOfDay, Scale: 9}
	case connect + "Timestamp", debezium + "time.Timestamp":
		return Logical{Meaning: Timestamp, Scale: 3, Local: true}
	case debezium + "time.MicroTimestamp":
		return Logical{Meaning: Timestamp, Scale: 6, Local: true}
	case debezium + "time.NanoTimestamp":
		return Logical{Meaning: Timestamp, Scale: 9, Local: true}
	case debezium + "time.ZonedTimestamp":
		return Logical{Meaning: ZonedText, Scale: unstatedScale}
	case debezium + "time.IsoDate":
		return Logical{Meaning: DateText}
	case debezium + "time.IsoTime", debezium + "time.ZonedTime":
		return Logical{Meaning: ClockText}
	case debezium + "time.IsoTimestamp":
		return Logical{Meaning: WallText, Scale: unstatedScale}
	case debezium + "time.MicroDuration":
		return Logical{Meaning: Elapsed, Scale: 6}
	case debezium + "time.NanoDuration":
		return Logical{Meaning: Elapsed, Scale: 9}
	case debezium + "time.Interval":
		return Logical{Meaning: ElapsedText}
	case debezium + "time.Year":
		return Logical{Meaning: Year}
	case debezium + "time.StructuredDate":
		return Logical{Meaning: DateParts}
	case debezium + "time.StructuredTimestamp", debezium + "time.StructuredZonedTimestamp":
		return Logical{Meaning: TimestampParts, Scale: unstatedScale}
	case debezium + "time.StructuredTime", debezium + "time.StructuredZonedTime":
		return Logical{Meaning: ClockParts}
	case debezium + "time.StructuredDuration":
		return Logical{Meaning: ElapsedParts}
	case debezium + "data.Bits":
		return Logical{Meaning: Bits}
	case debezium + "data.EnumSet":
		return Logical{Meaning: Set}
	case debezium + "data.geometry.Point", debezium + "data.geometry.Geometry", debezium + "data.geometry.Geography":
		return Logical{Meaning: Geometry}
	case debezium + "data.Uuid":
		return Logical{Meaning: UUID}
	case connect + "Decimal":
		return Logical{Meaning: Decimal}
	case debezium + "data.VariableScaleDecimal":
		return Logical{Meaning: ScaledDecimal}
	}
	return Logical{}
}

// Type is the column type that suits the meaning, or plain if there is none.
func (l Logical) Type(plain string) string {
	switch l.Meaning {
	case Bits:
		return bitsType(l.Precision)
	case Days, DateText, DateParts:
		return "Date32"
	case Timestamp, ZonedText, WallText, TimestampParts:
		return fmt.Sprintf("DateTime64(%d, 'UTC')", l.Scale)
	case WallTime:
		return fmt.Sprintf("DateTime64(%d)", l.Scale)
	case UUID:
		return "UUID"
	case Decimal:
		if l.Scale >= 0 && l.Scale <= l.Precision && l.Precision > 0 && l.Precision <= 76 {
			return fmt.Sprintf("Decimal(%d, %d)", l.Precision, l.Scale)
		}
		return "String"
	case TimeOfDay, ScaledDecimal:
		return "String"
	default:
		return plain
	}
}

// SetInt sets a whole number, and the time or text that its meaning makes of it.
func (s *Scalar) SetInt(n int64, l Logical) {
	s.Kind, s.Int, s.Width = Int, n, 0
	if l.Meaning == Plain {
		return
	}

	perSecond := column.Pow10(min(max(l.Scale, 0), 9))
	seconds, nanos := n/perSecond, n%perSecond*(1e9/perSecond)
	switch l.Meaning {
	case Timestamp:
		s.Kind, s.Time = Instant, time.Unix(seconds, nanos)
	case Days:
		const most = 1 << 31 // past any column's range, and short of an overflow
		s.label(time.Unix(min(max(n, -most), most)*86400, 0).UTC().AppendFormat(s.own[:0], time.DateOnly))
	case WallTime:
		s.label(time.Unix(seconds, nanos).UTC().AppendFormat(s.own[:0], "2006-01-02 15:04:05.999999999"))
	case TimeOfDay:
		// MySQL's times reach from -838 to 838 hours.
		text := s.own[:0]
		s.Time = time.Unix(seconds, nanos)
		if n < 0 {
			text = append(text, '-')
			seconds, nanos = -seconds, -nanos
		}
		text = AppendPadded(text, seconds/3600, 2)
		s.label(time.Unix(seconds%3600, nanos).UTC().AppendFormat(text, ":04:05.999999999"))
		s.Kind = Clock
	default:
	}
}

// label gives the number a text, which has been appended to own[:0].
func (s *Scalar) label(text []byte) {
	s.own = text
	s.Kind, s.Bytes = Labelled, text
}

// SetUUID sets the text of a UUID from its 16 bytes.
func (s *Scalar) SetUUID(b []byte) {
	s.own = hex.AppendEncode(s.own[:0], b[:4])
	for _, group := range [...][]byte{b[4:6], b[6:8], b[8:10], b[10:]} {
		s.own = hex.AppendEncode(append(s.own, '-'), group)
	}
	s.Kind, s.Bytes = Text, s.own
}

// SetDuration sets a number of seconds from its two parts, which must not differ in sign.
func (s *Scalar) SetDuration(seconds, nanos int64) {
	s.Kind, s.Int, s.Nanos = Duration, seconds, int32(nanos)

	s.own = s.own[:0]
	if seconds < 0 || nanos < 0 {
		s.own = append(s.own, '-')
		seconds, nanos = -seconds, -nanos
	}
	s.own = AppendPadded(append(strconv.AppendInt(s.own, seconds, 10), '.'), nanos, 9)
	s.Bytes = s.own
}

// AppendPadded writes a number with zeros in front, up to that many digits. fmt would allocate.
func AppendPadded(out []byte, n int64, digits int) []byte {
	for ; digits > 1 && n >= 0 && n < column.Pow10(digits-1); digits-- {
		out = append(out, '0')
	}
	return strconv.AppendInt(out, n, 10)
}

// SetDecimal sets a number from its digits in two's complement, the highest byte first. The
// last scale digits come after the point.
func (s *Scalar) SetDecimal(unscaled []byte, scale int64) error {
	const mostBytes, mostScale = 1024, 2048
	if len(unscaled) == 0 || len(unscaled) > mostBytes || scale > mostScale || scale < -mostScale {
		return errors.New("a decimal is empty, or past the limit of 1,024 bytes and a scale of 2,048")
	}

	s.digits = appendTwosComplement(s.digits[:0], unscaled)
	s.own = appendScaled(s.own[:0], s.digits, scale)
	s.Kind, s.Bytes = Number, s.own
	return nil
}

// appendTwosComplement writes the digits of a signed number that has its highest byte first.
func appendTwosComplement(out, number []byte) []byte {
	if len(number) <= 8 {
		n := int64(int8(number[0]))
		for _, b := range number[1:] {
			n = n<<8 | int64(b)
		}
		return strconv.AppendInt(out, n, 10)
	}

	n := new(big.Int).SetBytes(number)
	if number[0] >= 0x80 {
		n.Sub(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(number))))
	}
	return n.Append(out, 10)
}

// appendScaled writes digits / 10^scale as a JSON number.
func appendScaled(out, digits []byte, scale int64) []byte {
	if digits[0] == '-' {
		out = append(out, '-')
		digits = digits[1:]
	}

	switch whole := len(digits) - int(scale); {
	case scale == 0:
		return append(out, digits...)
	case scale < 0:
		out = append(out, digits...)
		return strconv.AppendInt(append(out, 'e'), -scale, 10)
	case whole > 0:
		out = append(out, digits[:whole]...)
		return append(append(out, '.'), digits[whole:]...)
	default:
		out = append(out, "0."...)
		for range -whole {
			out = append(out, '0')
		}
		return append(out, digits...)
	}
}
