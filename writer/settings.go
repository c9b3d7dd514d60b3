package writer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2/lib/driver"

	"chsink/internal/cluster"
	"chsink/internal/table"
)

const (
	deadlineSetting = "max_execution_time"
	tokenSetting    = "insert_deduplication_token"
	// usualQuerySize is the server's default for max_query_size.
	usualQuerySize = 256 << 10
)

// requestSettings are the settings of one request.
type requestSettings struct {
	// all go into the statement, where no proxy drops them.
	all []cluster.Setting
	// early also go into the URL, as they may count before the statement is parsed.
	early []cluster.Setting
}

// set adds a setting, or replaces its value.
func (r *requestSettings) set(name, value string) {
	r.all = slices.DeleteFunc(r.all, func(s cluster.Setting) bool { return s.Name == name })
	r.all = append(r.all, cluster.Setting{Name: name, Value: value})
}

// settingsClause starts with a space, unless it is empty. The names have been checked to be words.
func settingsClause(settings []cluster.Setting) string {
	if len(settings) == 0 {
		return ""
	}

	assignments := make([]string, len(settings))
	for i, s := range settings {
		assignments[i] = s.Name + " = " + table.Literal(s.Value)
	}
	return " SETTINGS " + strings.Join(assignments, ", ")
}

// settingsToParse lets the server read a very long statement. That cannot stand in the statement itself.
func settingsToParse(sql string) []cluster.Setting {
	if len(sql) < usualQuerySize {
		return nil
	}
	return []cluster.Setting{{Name: "max_query_size", Value: strconv.Itoa(2 * len(sql))}}
}

// profile remembers which settings one server knows, and which of them the user may change. A
// statement with any other is refused. It is safe for concurrent use.
type profile struct {
	sql *querier
	// known is nil if the settings must be read.
	known atomic.Pointer[knownSettings]
}

// knownSettings is one reading of system.settings. Only proven changes.
type knownSettings struct {
	version cluster.Version
	byName  map[string]knownSetting
	// proven says that an insert's settings have been seen to arrive.
	proven atomic.Bool
}

// knownSetting is a setting's value in the user's profile, and its constraints.
type knownSetting struct {
	value string
	// most is empty if there is no upper bound.
	most     string
	isLocked bool
}

func (p *profile) current(ctx context.Context) (*knownSettings, error) {
	if known := p.known.Load(); known != nil {
		return known, nil
	}

	names := []string{table.Literal(deadlineSetting), table.Literal(tokenSetting), table.Literal(cloudSetting)}
	for _, s := range slices.Concat(cluster.PinnedSettings(), cluster.PreferredSettings(), trialSettings()) {
		names = append(names, table.Literal(s.Name))
	}
	sql := fmt.Sprintf("SELECT name, value, ifNull(max, ''), readonly, version() FROM system.settings WHERE name IN (%s)", strings.Join(names, ", "))

	known := &knownSettings{byName: map[string]knownSetting{}}
	err := p.sql.query(ctx, sql, func(row driver.Rows) error {
		var name, version string
		var setting knownSetting
		var readonly uint8
		err := row.Scan(&name, &setting.value, &setting.most, &readonly, &version)
		if err != nil {
			return err
		}

		setting.isLocked = readonly != 0
		known.byName[name] = setting
		known.version, err = cluster.ParseVersion(version)
		return err
	})
	if err != nil {
		return nil, err
	}

	p.known.Store(known)
	return known, nil
}

func (p *profile) forget() { p.known.Store(nil) }

// forgetAfter has the settings read again if the server has refused one, and returns the error.
// The server may have been replaced by an older one, or the profile changed.
func (p *profile) forgetAfter(err error) error {
	if ClassOf(err) == Access {
		p.forget()
	}
	return err
}

func (k *knownSettings) has(name string) bool {
	_, found := k.byName[name]
	return found
}

// formatSettings keep the server from converting or dropping a column of a Native block.
func formatSettings() []cluster.Setting {
	return []cluster.Setting{
		{Name: "input_format_native_allow_types_conversion", Value: "0"},
		{Name: "input_format_skip_unknown_fields", Value: "0"},
	}
}

// forInsert has the preferred settings, then all of the mapping's own, so that a misspelt one is
// an error, and then the pins.
func (k *knownSettings) forInsert(in Insert) requestSettings {
	settings := requestSettings{early: in.Settings}
	k.prefer(&settings, cluster.PreferredSettings())
	for _, s := range in.Settings {
		settings.set(s.Name, s.Value)
	}

	for _, pin := range k.pins(in) {
		settings.set(pin.Name, pin.Value)
	}
	if in.MaxPartitions != 0 {
		settings.set("max_partitions_per_insert_block", strconv.Itoa(in.MaxPartitions))
	}
	return settings
}

// prefer sets those of the wanted settings that the server knows and lets the user change.
func (k *knownSettings) prefer(settings *requestSettings, wanted []cluster.Setting) {
	for _, s := range wanted {
		if known, found := k.byName[s.Name]; found && !known.isLocked && known.value != s.Value {
			settings.set(s.Name, s.Value)
		}
	}
}

// pins are the settings on which an insert's guarantee rests, as far as this server needs them.
func (k *knownSettings) pins(in Insert) []cluster.Setting {
	pins := slices.DeleteFunc(cluster.PinnedSettings(), func(s cluster.Setting) bool {
		switch s.Name {
		case cluster.OldForegroundInsert:
			return !k.has(s.Name) || k.has(cluster.ForegroundInsert)
		case cluster.TokenForEachView:
			return !k.has(s.Name) || !k.version.Before(cluster.SteadyTokensVersion)
		}
		return !k.has(s.Name)
	})
	timeout := strconv.FormatFloat(k.grantedTimeout(in).Seconds(), 'f', -1, 64)
	return append(pins, cluster.Setting{Name: deadlineSetting, Value: timeout}, cluster.Setting{Name: tokenSetting, Value: in.Token})
}

// grantedTimeout is the insert's timeout, or less if the user's profile allows no more.
func (k *knownSettings) grantedTimeout(in Insert) time.Duration {
	setting := k.byName[deadlineSetting]
	allowed := setting.most
	if setting.isLocked {
		allowed = setting.value
	}

	if limit, err := time.ParseDuration(allowed + "s"); err == nil && limit > 0 {
		return min(limit, in.timeout())
	}
	return in.timeout()
}
