package decode

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"chsink/internal/column"
)

// ShardFunction describes how the plan takes a shard key from a message. Two plans with the
// same text and the same weights put every message that both accept on the same shard. The
// text is empty if there is one shard, no key, or no table yet.
//
// Widening an unsigned integer, or adding Nullable or LowCardinality, keeps the text. Any
// change to an Enum's members changes it: no text could stay equal for every added member
// and still tell two numberings of that member apart.
//
// The text goes into a stored fingerprint, so it must stay the same in every release.
// TestShardFunctionIsStable pins it.
func (p *Plan) ShardFunction() string {
	if p.sharder == nil || p.sharder.key < 0 {
		return ""
	}

	key := p.sharder.key
	value := keyEncoding(p.Schema.Types[key], p.sharder.hashed)
	if p.sharder.hashed {
		value = "cityHash64(" + value + ")"
	}
	return value + " " + p.keyOrigin(key)
}

// keyEncoding names all that decides which number or bytes a type makes of a value.
func keyEncoding(t *column.Type, hashed bool) string {
	width := t.Width()
	switch {
	case t.Kind == column.Uint && t.SmallInteger():
		width = 8 // the key is padded with zeros
	case t.Kind == column.Int && width <= 4 && !hashed:
		width = 4 // the key's sign is extended that far
	}

	text := t.Kind.String()
	if width > 0 {
		text += fmt.Sprintf(" bytes=%d", width)
	}
	if t.Scale() > 0 {
		text += fmt.Sprintf(" scale=%d", t.Scale())
	}
	if t.HasTime() {
		text += " zone=" + t.Zone().String()
	}
	if t.Kind == column.Enum {
		text += " members=" + digest(t.String())
	}
	return text
}

// keyOrigin names the part of a message that fills a column, and the rule that reads it.
func (p *Plan) keyOrigin(key int) string {
	c := p.Columns[key]

	var parts []string
	if c.Meta != "" {
		parts = append(parts, fmt.Sprintf("meta=%+q", c.Meta))
	}
	if c.Constant != nil {
		parts = append(parts, fmt.Sprintf("value=%+q", c.Constant))
	}
	if p.options.FarTimes != "" && p.Schema.Types[key].HasTime() {
		parts = append(parts, "far_times="+string(p.options.FarTimes))
	}
	if key == p.collector {
		parts = append(parts, "unknown_fields")
	}
	for _, path := range c.Paths {
		parts = append(parts, fmt.Sprintf("from=%+q", path))
	}
	if rivals := p.rivalPaths(key); len(rivals) > 0 {
		parts = append(parts, "except="+digest(strings.Join(rivals, "")))
	}

	rule := p.ruleFor(c.Name)
	if rule.Unit != "" {
		parts = append(parts, "unit="+string(rule.Unit))
	}
	if rule.Layout != "" {
		parts = append(parts, fmt.Sprintf("layout=%+q", rule.Layout))
	}
	if rule.Scale != nil {
		parts = append(parts, fmt.Sprintf("scale=%d", *rule.Scale))
	}
	return strings.Join(parts, " ")
}

// rivalPaths lists, in order, the paths of other columns that can take a field away from a
// column. Every path takes one from the column of the unknown fields.
func (p *Plan) rivalPaths(key int) []string {
	var rivals []string
	for _, c := range p.Columns {
		for _, path := range c.Paths {
			competes := func(own []string) bool { return differInCaseOnly(own, path) }
			if key == p.collector || slices.ContainsFunc(p.Columns[key].Paths, competes) {
				rivals = append(rivals, fmt.Sprintf("%+q", path))
			}
		}
	}

	slices.Sort(rivals)
	return slices.Compact(rivals)
}

// differInCaseOnly reports whether the first names in which two paths differ are the same but
// for letter case. Each of those names then matches only its exact spelling.
func differInCaseOnly(a, b []string) bool {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return slices.Equal(appendFolded(nil, []byte(a[i])), appendFolded(nil, []byte(b[i])))
		}
	}
	return false
}

// digest stands for a text that may be long.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:8])
}
