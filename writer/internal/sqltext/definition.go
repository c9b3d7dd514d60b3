package sqltext

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"chsink/internal/table"
)

var (
	viewWithTarget = regexp.MustCompile(`^CREATE MATERIALIZED VIEW ` + Name + `\.` + Name + ` TO (` + Name + `)\.(` + Name + `)`)
	createdTable   = regexp.MustCompile(`^(CREATE (?:TABLE|MATERIALIZED VIEW) )` + Name + `\.` + Name)
	leadingDigits  = regexp.MustCompile(`^\d+`)
)

// Definition is a row of system.tables.
type Definition struct {
	Name table.Name
	UUID string
	// Engine is the engine's name, and EngineFull also has its arguments, keys and settings.
	Engine, EngineFull string
	PartitionKey       string
	SortingKey         string
	// Create is the statement that would create the table.
	Create string
	// Query is a view's SELECT.
	Query string
	// Views are the materialized views that read the table.
	Views []table.Name
}

// IsMergeTree reports whether the engine is of the MergeTree family.
func (d *Definition) IsMergeTree() bool { return strings.HasSuffix(d.Engine, "MergeTree") }

// IsReplicated reports whether the engine keeps its deduplication log in Keeper.
func (d *Definition) IsReplicated() bool {
	return strings.HasPrefix(d.Engine, "Replicated") || d.IsShared()
}

// IsShared reports whether the engine is one whose replicas all use the same storage.
func (d *Definition) IsShared() bool { return strings.HasPrefix(d.Engine, "Shared") }

// IsView reports whether the table is a materialized view.
func (d *Definition) IsView() bool { return d.Engine == "MaterializedView" }

// ViewTarget is the table that a materialized view writes to: the one after TO, or its inner one.
func (d *Definition) ViewTarget() table.Name {
	if match := viewWithTarget.FindStringSubmatch(d.Create); match != nil {
		return table.Name{Database: unquote(match[1]), Table: unquote(match[2])}
	}

	if hasUUID := strings.Trim(d.UUID, "0-") != ""; hasUUID {
		return table.Name{Database: d.Name.Database, Table: ".inner_id." + d.UUID}
	}
	return table.Name{Database: d.Name.Database, Table: ".inner." + d.Name.Table}
}

// Setting returns the table's own value of a numeric setting, or math.MaxInt32 if that is less.
func (d *Definition) Setting(name string) (value int, found bool) {
	tokens := tokenize(d.EngineFull)
	start := slices.Index(tokens, "SETTINGS")
	if start < 0 {
		return 0, false
	}

	for i := len(tokens) - 3; i > start; i-- {
		if tokens[i] != name || tokens[i+1] != "=" {
			continue
		}
		digits := leadingDigits.FindString(unquote(tokens[i+2]))
		if digits == "" {
			return 0, false
		}

		value, err := strconv.ParseInt(digits, 10, 32)
		if err != nil {
			return math.MaxInt32, true
		}
		return int(value), true
	}
	return 0, false
}

// Distribution is the arguments of Distributed(cluster, database, table, key).
type Distribution struct {
	Cluster string
	// Local is the table that stores the rows on each of the cluster's servers.
	Local table.Name

	key []string // the tokens of the sharding key, if there is one
}

// Distribution reads the arguments of a Distributed engine, and reports whether there are enough.
func (d *Definition) Distribution() (_ Distribution, ok bool) {
	arguments := argumentsOf(tokenize(d.EngineFull))
	if len(arguments) < 3 {
		return Distribution{}, false
	}

	text := func(i int) string { return unquote(strings.Join(arguments[i], "")) }
	distribution := Distribution{Cluster: text(0), Local: table.Name{Database: cmp.Or(text(1), "default"), Table: text(2)}}
	if len(arguments) > 3 {
		distribution.key = arguments[3]
	}
	return distribution, true
}

// CreateIfMissing is the statement that makes the table or view on another server, with its UUID or a new one.
func (d *Definition) CreateIfMissing(withUUID bool) string {
	var head, statement string
	if match := createdTable.FindStringSubmatch(d.Create); match != nil {
		head = match[0]
		statement = match[1] + "IF NOT EXISTS " + head[len(match[1]):]
	}
	if withUUID {
		statement += " UUID " + table.Literal(d.UUID)
	}
	return statement + d.Create[len(head):]
}

// PassesRowsTo names the table to which a view or a Distributed table hands the rows that are inserted into it.
func (d *Definition) PassesRowsTo() (_ table.Name, passesOn bool) {
	if d.IsView() {
		return d.ViewTarget(), true
	}
	distribution, ok := d.Distribution()
	return distribution.Local, ok && d.Engine == "Distributed"
}
