package config

import (
	"fmt"
	"strings"

	"chsink/internal/decode"
	"chsink/internal/filter"
	"chsink/internal/format/otlp"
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

	if m.Signal == "" {
		p.add(path+".signal", "is required, as a message does not say what it has; use %s", strings.Join(otlp.SignalNames(), " or "))
		return
	}
	p.choose(path+".signal", &m.Signal, otlp.SignalNames()...)
	if signal := otlp.SignalNamed(m.Signal); signal != nil {
		p.checkFieldsExist(path, m, signal.Outline)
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
