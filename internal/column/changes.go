package column

import "time"

// IsShape reports whether the type is one of the names for a geometry, such as Point or Polygon.
func (t *Type) IsShape() bool { return geoShape(t.base) != "" }

// HasLayout reports whether the configuration says how the type's times are spelt.
func (t *Type) HasLayout() bool { return t.time.Layout != "" }

// UnitDigits is the number of decimal places between a second and the unit that the configuration
// gives the type. It reports false without a unit, and for days.
func (t *Type) UnitDigits() (int, bool) {
	if t.time.Unit == "" || t.time.Unit == "d" {
		return 0, false
	}
	return t.time.Unit.digits(nil), true
}

// InZone finds the instant at which a zone's clocks show what UTC's show at wall. That is the first
// one in an hour that occurs twice. It reports false for a time that the clocks skip.
func InZone(wall time.Time, zone *time.Location) (time.Time, bool) {
	day := floorDiv(wall.Unix(), secondsPerDay)
	w := wallTime{day: day, second: wall.Unix() - day*secondsPerDay}

	seconds, err := w.unix(zone)
	return time.Unix(seconds, int64(wall.Nanosecond())), err == nil
}
