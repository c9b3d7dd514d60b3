package config

import (
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/internal/format/otlp"
	"chsink/internal/infer"
	"chsink/internal/table"
	"chsink/internal/transcode"
)

// checkSignal checks a mapping of OpenTelemetry data. Its fields are known, so a mistyped one is found here.
func (p *problems) checkSignal(path string, m *Mapping) {
	p.choices[path+".signal"] = otlp.SignalNames()
	format, _ := transcode.FormatNamed(m.Format)
	if !format.Signals {
		return
	}

	if p.given(path + ".unnest") {
		p.add(path+".unnest", "does not apply to format: %s, which gives a row for each record by itself; remove it", m.Format)
	}
	if m.UnknownFields != "" {
		p.add(path+".unknown_fields", "does not apply to format: %s, whose attributes all go to their own columns; remove it", m.Format)
	}

	if !p.given(path + ".far_times") {
		m.FarTimes = column.NearestTime // or one odd time would cost thousands of records
	}

	if m.Signal == "" {
		p.add(path+".signal", "is required, as a message does not say what it has; use %s", strings.Join(otlp.SignalNames(), " or "))
		return
	}
	p.choose(path+".signal", &m.Signal, otlp.SignalNames()...)
	if signal := otlp.SignalNamed(m.Signal); signal != nil {
		p.checkFieldsExist(path, m, signal.Outline)
		p.checkDesigns(path+".schema", m, signal.Tables)
	}
}

// checkDesigns refuses what would keep one of a signal's tables from being created.
func (p *problems) checkDesigns(path string, m *Mapping, tables []otlp.Table) {
	makesSeveral := len(tables) > 1 || tables[0].Lookup != nil
	if m.Schema.Create && makesSeveral && infer.HasFixedPath(m.Schema.Engine) {
		p.add(path+".engine", "is for several tables, so its path needs {table} or {uuid}")
	}

	for _, name := range m.Schema.OrderBy {
		isNamed := slices.ContainsFunc(m.Columns, func(rule decode.Rule) bool { return rule.Name == name })
		isPosition := m.Schema.Positions && slices.Contains([]string{"_topic", "_partition", "_offset"}, name)
		lacksIt := func(t otlp.Table) bool { return (&table.Table{Columns: t.Columns}).Column(name).Name == "" }
		if !isNamed && !isPosition && slices.ContainsFunc(tables, lacksIt) {
			p.add(path+".order_by", "%q is no column that each table of %s has; list columns, and no expressions", name, m.Signal)
		}
	}
}

func (p *problems) checkFieldsExist(path string, m *Mapping, outline *decode.Outline) {
	for i, excluded := range m.Exclude {
		if err := outline.Check(excluded); err != nil {
			p.add(fmt.Sprintf("%s.exclude[%d]", path, i), "%v", err)
		}
	}

	p.checkCondition(path+".filter", m.Filter, outline)
	p.checkOrigins(path, m.Columns, outline)
	for i, route := range m.Routes {
		own := fmt.Sprintf("%s.routes[%d]", path, i)
		p.checkCondition(own+".when", route.When, outline)
		p.checkOrigins(own, route.Columns, outline)
	}
}

func (p *problems) checkCondition(path, text string, outline *decode.Outline) {
	if _, err := filter.Compile(text); err != nil {
		return // checkExpression has reported it, or there is no condition
	}
	if err := transcode.CheckCondition(text, outline); err != nil {
		p.add(path, "%v", err)
	}
}

func (p *problems) checkOrigins(path string, rules []decode.Rule, outline *decode.Outline) {
	for i, rule := range rules {
		key, origin := "from", rule.From
		if len(origin) == 0 {
			key, origin = "name", strings.Split(rule.Name, ".")
		}
		if err := outline.Check(origin); err != nil && rule.TakesField() {
			p.add(fmt.Sprintf("%s.columns[%d].%s", path, i, key), "%v", err)
		}
	}
}
