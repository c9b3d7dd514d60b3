package column

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	secondsPerDay = 86400
	day1900       = -25567  // 1900-01-01, the first day of Date32 and DateTime64
	day2299       = 120529  // 2299-12-31, their last
	day0000       = -719528 // the first and the last on a server that holds all years
	day9999       = 2932896
)

// Parse reads a type's name as system.columns prints it.
func Parse(name string, options TimeOptions) (*Type, error) {
	if options.Zone == nil {
		options.Zone = time.UTC
	}
	family, args, err := splitType(name)
	if err != nil {
		return nil, err
	}

	t := &Type{base: name, time: options}
	switch family {
	case "Nullable", "LowCardinality", "SimpleAggregateFunction":
		t, err = parseWrapper(family, args, options)
	case "Array", "Map", "Variant":
		err = t.parseElems(family, args)
	case "Tuple":
		err = t.parseTuple(args)
	case "Nested":
		member := &Type{base: name, time: options}
		t.Kind = Array
		t.Elems = []*Type{member}
		err = member.parseTuple(args)
	case "JSON":
		err = t.parseJSON(args)
	case "Dynamic":
		t.Kind = Dynamic
	case "Geometry":
		err = t.parseElems("Variant", []string{"LineString", "MultiLineString", "MultiPolygon", "Point", "Polygon", "Ring"})
	case "QBit":
		return parseQBit(t, args)
	default:
		if shape := geoShape(family); shape != "" {
			t, err = Parse(shape, options)
			if err == nil {
				t.base = name
			}
		} else {
			err = t.parseScalar(family, args)
		}
	}
	if err != nil {
		return nil, err
	}

	t.Name = name
	return t, nil
}

// parseQBit gives the Array that is sent in place of a QBit, whose layout is the server's own affair.
func parseQBit(t *Type, args []string) (*Type, error) {
	t.Length = numberArg(args, 1)
	if t.Length < 1 {
		return nil, t.unsupported()
	}
	t.Name = "Array(" + args[0] + ")"
	return t, t.parseElems("Array", args[:1])
}

// geoShape is the type that a geometry is another name for, or empty.
func geoShape(family string) string {
	switch family {
	case "Point":
		return "Tuple(Float64, Float64)"
	case "Ring", "LineString", "MultiPoint":
		return "Array(Point)"
	case "Polygon", "MultiLineString":
		return "Array(Ring)"
	case "MultiPolygon":
		return "Array(Polygon)"
	}
	return ""
}

// parseWrapper parses the type inside a wrapper, and notes the wrapper in its flags.
func parseWrapper(family string, args []string, options TimeOptions) (*Type, error) {
	if len(args) == 0 {
		return nil, fmt.Errorf("type %s lacks its argument", family)
	}
	t, err := Parse(args[len(args)-1], options)
	if err != nil {
		return nil, err
	}

	t.Nullable = t.Nullable || family == "Nullable"
	t.LowCardinality = t.LowCardinality || family == "LowCardinality"
	if t.LowCardinality && !t.Scalar() || t.Length > 0 {
		return nil, t.unsupported()
	}
	return t, nil
}

func (t *Type) unsupported() error {
	return fmt.Errorf("type %s cannot be filled from messages", t.base)
}

func (t *Type) addElem(name string) error {
	elem, err := Parse(name, t.time)
	if err == nil && elem.Length > 0 {
		return t.unsupported() // only a whole column can be converted
	}
	t.Elems = append(t.Elems, elem)
	return err
}

func (t *Type) parseElems(family string, args []string) error {
	switch {
	case family == "Array" && len(args) == 1:
		t.Kind = Array
	case family == "Map" && len(args) == 2:
		t.Kind = Map
	case family == "Variant" && len(args) > 0 && len(args) <= nullMember:
		t.Kind = Variant
		args = slices.Sorted(slices.Values(args)) // the server numbers members by name
	default:
		return t.unsupported()
	}

	for _, arg := range args {
		if err := t.addElem(arg); err != nil {
			return err
		}
	}
	if t.Kind == Map && !t.Elems[0].Scalar() {
		return t.unsupported()
	}
	return nil
}

func (t *Type) parseTuple(args []string) error {
	t.Kind = Tuple
	for _, arg := range args {
		if name, rest, named := cutName(arg); named {
			t.Names = append(t.Names, name)
			arg = rest
		}
		if err := t.addElem(arg); err != nil {
			return err
		}
	}

	partlyNamed := len(t.Names) != 0 && len(t.Names) != len(args)
	if len(args) == 0 || partlyNamed {
		return t.unsupported()
	}
	return nil
}

func (t *Type) parseJSON(args []string) error {
	t.Kind = JSON
	for _, arg := range args {
		path, rest, typed := cutName(arg)
		if !typed || strings.HasPrefix(arg, "SKIP ") {
			continue
		}
		t.Names = append(t.Names, path)
		if err := t.addElem(rest); err != nil {
			return err
		}
	}
	return nil
}

func (t *Type) parseScalar(family string, args []string) error {
	switch family {
	case "Int8", "Int16", "Int32", "Int64", "Int128", "Int256":
		t.setInteger(Int, family[len("Int"):])
	case "UInt8", "UInt16", "UInt32", "UInt64", "UInt128", "UInt256":
		t.setInteger(Uint, family[len("UInt"):])
	case "BFloat16":
		t.Kind, t.size = Float, 2
	case "Float32":
		t.Kind, t.size = Float, 4
	case "Float64":
		t.Kind, t.size = Float, 8
	case "Decimal":
		return t.parseDecimal(args)
	case "Bool":
		t.Kind, t.size = Bool, 1
	case "String":
		t.Kind = String
	case "FixedString":
		t.Kind, t.size = FixedString, numberArg(args, 0)
		if t.size < 1 || t.size > 1<<24 {
			return t.unsupported()
		}
	case "Enum8":
		return t.parseEnum(1, args)
	case "Enum16":
		return t.parseEnum(2, args)
	case "UUID":
		t.Kind, t.size = UUID, 16
	case "IPv4":
		t.Kind, t.size = IPv4, 4
	case "IPv6":
		t.Kind, t.size = IPv6, 16
	case "Date":
		t.Kind, t.size = Date, 2
		t.high = math.MaxUint16
	case "Date32":
		t.Kind, t.size = Date, 4
		t.low, t.high = daysOf(t.time.Years.Date32)
	case "Time":
		t.Kind, t.size = Clock, 4
	case "Time64":
		t.Kind, t.size = Clock, 8
		t.scale = numberArg(args, 0)
		if t.scale < 0 || t.scale > 9 {
			return t.unsupported()
		}
	case "DateTime":
		t.Kind, t.size = DateTime, 4
		t.high = math.MaxUint32
		return t.parseZone(args)
	case "DateTime64":
		t.Kind, t.size = DateTime, 8
		t.scale = numberArg(args, 0)
		if t.scale < 0 || t.scale > 9 {
			return t.unsupported()
		}
		first, last := daysOf(t.time.Years.DateTime64)
		t.low = max(first*secondsPerDay, math.MinInt64/Pow10(t.scale))
		t.high = min((last+1)*secondsPerDay, math.MaxInt64/Pow10(t.scale)) - 1
		return t.parseZone(args[1:])
	default:
		return t.unsupported()
	}
	return nil
}

func daysOf(holdsAllYears bool) (first, last int64) {
	if holdsAllYears {
		return day0000, day9999
	}
	return day1900, day2299
}

// numberArg reads argument i as a number. It returns -1 if that is missing or no number.
func numberArg(args []string, i int) int {
	if i < len(args) {
		if n, err := strconv.Atoi(args[i]); err == nil {
			return n
		}
	}
	return -1
}

func (t *Type) setInteger(kind Kind, bitsText string) {
	bits, _ := strconv.Atoi(bitsText)
	t.Kind, t.size = kind, bits/8

	if kind == Int {
		bits--
	}
	for range bits {
		t.limit.mulAdd(2, 1)
	}
}

func (t *Type) parseDecimal(args []string) error {
	precision := numberArg(args, 0)
	t.Kind = Decimal
	t.scale = numberArg(args, 1)

	switch {
	case precision < 1 || precision > 76 || t.scale < 0 || t.scale > precision:
		return t.unsupported()
	case precision <= 9:
		t.size = 4
	case precision <= 18:
		t.size = 8
	case precision <= 38:
		t.size = 16
	default:
		t.size = 32
	}

	for range precision {
		t.limit.mulAdd(10, 9)
	}
	return nil
}

func (t *Type) parseEnum(size int, args []string) error {
	t.Kind, t.size = Enum, size
	t.enum = &enum{byName: map[string]int16{}, byValue: map[int16]string{}, first: math.MaxInt16}
	for _, arg := range args {
		name, rest, ok := unquote(arg)
		value, err := strconv.ParseInt(strings.TrimLeft(rest, " ="), 10, size*8)
		if !ok || err != nil {
			return t.unsupported()
		}

		t.enum.byName[name] = int16(value)
		t.enum.byValue[int16(value)] = name
		t.enum.first = min(t.enum.first, int16(value))
	}
	return nil
}

func (t *Type) parseZone(args []string) error {
	if len(args) == 0 {
		return nil
	}
	name, _, ok := unquote(args[0])
	if !ok {
		return t.unsupported()
	}
	var err error
	t.time.Zone, err = LoadZone(name)
	return err
}
