package debezium

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/datum"
	"chsink/internal/format"
)

// Source is what an event says beside its rows: its member source, or the fields that flattening has added.
// It is read only when it is asked for.
type Source struct {
	encoding    encoding
	isFlattened bool

	tree datum.Tree
	// object is None until it has been read, and if there is none.
	object datum.Node
	isRead bool
	// hasRecord says that the event's row is a record, which MongoDB's never is.
	hasRecord bool
}

func (s *Source) reset(isTombstone bool) {
	s.object, s.isRead, s.hasRecord = datum.None, isTombstone, false
}

// read takes what the encoding has returned. One that cannot be read has no facts.
func (s *Source) read(record format.Record, err error) error {
	s.object, s.isRead = datum.None, true
	if record == nil || err != nil {
		return err
	}

	s.tree.Rewind(datum.Mark{})
	object, err := record.Append(&s.tree)
	if err == nil {
		s.object = object
	}
	return err
}

func (s *Source) member(name string) datum.Node {
	if s.object == datum.None {
		return datum.None
	}
	return datum.Member(&s.tree, s.object, []byte(name))
}

// textOf is empty for a member that is missing or null.
func (s *Source) textOf(name string) string {
	n := s.member(name)
	if n == datum.None || s.tree.Kind(n) == datum.Null || s.tree.Kind(n) >= datum.Array {
		return ""
	}
	var scalar datum.Scalar
	s.tree.Read(n, &scalar)
	return string(scalar.AppendText(nil))
}

// fact is the text of one of the source's fields, or empty.
func (s *Source) fact(name string) string {
	if !s.isRead {
		record, _, err := s.encoding.part(origin)
		_ = s.read(record, err) // whoever needs a fact says that it is missing
	}
	if s.isFlattened {
		return cmp.Or(s.textOf("__source_"+name), s.textOf("__"+name))
	}
	return s.textOf(name)
}

// opWithoutEnvelope finds the op of a control event, which it calls m, or that of a flattened event.
func (s *Source) opWithoutEnvelope() (byte, error) {
	whole, err := s.encoding.whole()
	if err := s.read(whole, err); err != nil {
		return 0, err
	}

	hasAll := func(names ...string) bool {
		return !slices.ContainsFunc(names, func(name string) bool { return s.member(name) == datum.None })
	}
	isHeartbeat := hasAll("ts_ms") && s.tree.End(s.object) == s.object+2
	isTransaction := hasAll("status", "id", "event_count", "data_collections")
	isObject := func(name string) bool { return hasAll(name) && s.tree.Kind(s.member(name)) == datum.Object }
	isSchemaChange := isObject("source") && (hasAll("ddl") || hasAll("tableChanges"))
	isNotification := isObject("additional_data") && hasAll("aggregate_type", "type")
	op, deleted := s.textOf("__op"), s.textOf("__deleted")
	isMarkedAsRow := op != "" || deleted != ""

	switch {
	case whole == nil || !isMarkedAsRow && (isHeartbeat || isTransaction || isSchemaChange || isNotification):
		return 'm', nil
	case !s.isFlattened && isMarkedAsRow:
		return 0, errors.New("the event has been flattened; set debezium.flattened: true")
	case !s.isFlattened:
		return 0, nil
	case hasAll("op", "source", "after"):
		return 0, errors.New("the event has its envelope; remove debezium.flattened")
	case deleted == "true":
		return 'd', nil
	case len(op) == 1:
		return op[0], nil
	}
	return 'u', nil
}

func (s *Source) isMongoDB() bool { return !s.isFlattened && s.fact("connector") == "mongodb" }

// mayBeMongoDB is isMongoDB, but does not read the source of an event whose row is a record.
func (s *Source) mayBeMongoDB() bool { return !s.hasRecord && s.isMongoDB() }

// MayOmitValues reports whether before may have only the key, and after placeholders. It is true unless the connector is known not to do so.
func (s *Source) MayOmitValues() bool {
	return !slices.Contains([]string{"mysql", "mariadb", "vitess", "mongodb", "db2", "sqlserver"}, s.fact("connector"))
}

// MayUsePlaceholders reports whether unchanged large values may be left out.
func (s *Source) MayUsePlaceholders() bool {
	return s.MayOmitValues() || s.fact("connector") == "sqlserver"
}

// Position is the same for the two halves of a change of a key. It may be empty.
func (s *Source) Position() string { return s.fact("lsn") + s.fact("scn") + s.fact("change_lsn") }

// OmitsOnlyLarge reports whether a placeholder never stands for NULL or for an empty value.
func (s *Source) OmitsOnlyLarge() bool { return s.fact("connector") == "postgresql" }

// IsLaterSnapshot reports whether the event is of a snapshot of PostgreSQL or SQL Server that was taken after the stream had begun, as far as it shows.
func (s *Source) IsLaterSnapshot() bool {
	snapshot := s.fact("snapshot")
	followsCommit := strings.HasPrefix(s.fact("sequence"), `["`)
	return s.fact("file") == "" && (snapshot == "incremental" || snapshot != "" && snapshot != "false" && followsCommit)
}

// Time is that of the change in the source, as the event spells it.
func (s *Source) Time() string { return s.fact("ts_ms") }

// fromSource is set in each version from a source's log, which so is above any offset.
// The layout of those versions is a stored format, of version 1.
const fromSource = 1 << 63

// version packs the event's place in the database's log into 63 bits.
//
// PostgreSQL and SQL Server give a change its place when it is made, and not when it is committed.
// So one can lie before a snapshot and still be newer, and their snapshots get the lowest version.
func (s *Source) version(isSnapshot bool) (uint64, error) {
	connector := s.fact("connector")
	if s.isFlattened && s.textOf("__op") == "" {
		return 0, errors.New("debezium.version: source needs __op in a flattened event; add op to the transformation's add.fields")
	}

	var place uint64
	var err error
	switch {
	case connector == "mysql" || connector == "mariadb" || connector == "" && s.fact("file") != "":
		place, err = s.placeInBinlog()
	case connector != "postgresql" && connector != "sqlserver" && connector != "":
		return 0, fmt.Errorf("debezium.version: source is for PostgreSQL, MySQL, MariaDB and SQL Server, and the connector is %.40s", connector)
	case isSnapshot:
	case s.fact("change_lsn") != "" || connector == "sqlserver":
		place, err = s.placeInSQLServer()
	default:
		place, err = pack(bitField{"lsn", s.fact("lsn"), 10, 63})
	}
	return fromSource | place, err
}

// placeInBinlog gives the last rows of a very large log event one place. Of those, the one that is inserted last wins.
func (s *Source) placeInBinlog() (uint64, error) {
	const rowBits = 11
	file := s.fact("file")
	place, err := pack(bitField{"file", file[strings.LastIndexByte(file, '.')+1:], 10, 20}, bitField{"pos", s.fact("pos"), 10, 32})
	if err != nil {
		return 0, err
	}
	row, err := pack(bitField{"row", s.fact("row"), 10, 32})
	return place<<rowBits | min(row, 1<<rowBits-1), err
}

func (s *Source) placeInSQLServer() (uint64, error) {
	file, rest, _ := strings.Cut(s.fact("change_lsn"), ":")
	block, slot, _ := strings.Cut(rest, ":")
	return pack(
		bitField{"change_lsn", file, 16, 23}, bitField{"change_lsn", block, 16, 26}, bitField{"change_lsn", slot, 16, 12},
		bitField{"event_serial_no", cmp.Or(s.fact("event_serial_no"), "0"), 10, 2},
	)
}

// bitField is a number that is to take so many bits of a version.
type bitField struct {
	name, digits string
	base, bits   int
}

// pack puts the first field into the highest bits.
func pack(fields ...bitField) (packed uint64, err error) {
	for _, f := range fields {
		n, err := strconv.ParseUint(f.digits, f.base, f.bits)
		if errors.Is(err, strconv.ErrRange) {
			return 0, fmt.Errorf("the %.40s in source.%s takes more than the %d bits that a version has for it; use debezium.version: offset", f.digits, f.name, f.bits)
		}
		if err != nil {
			return 0, fmt.Errorf("debezium.version: source needs the event's source.%s, which is missing or no number", f.name)
		}
		packed = packed<<f.bits | n
	}
	return packed, nil
}
