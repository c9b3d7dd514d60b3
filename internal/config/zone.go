package config

import "chsink/internal/column"

// checkZone refuses a name that is no time zone. It also refuses Local, by which instances on two
// machines would store different times.
func (p *problems) checkZone(path, name string) {
	_, err := column.LoadZone(name)
	if err != nil || name == "Local" {
		p.add(path, "%q is not a time zone; use a name like UTC or America/Chicago", name)
	}
}
