package pipeline

import (
	"cmp"
	"fmt"
	"net"
	"strings"

	"chsink/internal/config"
)

// notesOnHTTP names the keys that cannot do all of their work, as the listener would refuse the requests.
func notesOnHTTP(c config.HTTP) []string {
	host, _, _ := net.SplitHostPort(c.Listen) // it has been checked
	isOnLoopback := host == "localhost" || net.ParseIP(host).IsLoopback()
	if isOnLoopback || c.Token != "" || c.TokenFile != "" {
		return nil
	}

	const cause = "as http.listen is not on loopback and there is no token; set http.token"
	var notes []string
	if c.Pprof {
		notes = append(notes, "http.pprof is set, but every request for a profile will be refused, "+cause)
	}
	if len(c.Peers) > 0 {
		notes = append(notes, "http.peers is set, but the status page cannot pause or resume the instances, "+cause)
	}
	return notes
}

// notesOnTables names those of a mapping that look like a database and a table.
func notesOnTables(m *config.Mapping) []string {
	var notes []string
	noteDot := func(database, table string) {
		if before, after, hasDot := strings.Cut(table, "."); hasDot {
			notes = append(notes, fmt.Sprintf("%q is the whole name of a table in the database %s; for the table %s in the database %s, "+
				"set database: %[4]s, and leave that out of the table's name", table, database, after, before))
		}
	}

	noteDot(m.Database, cmp.Or(m.Table, m.TableFromTopic))
	for _, route := range m.Routes {
		noteDot(route.Database, route.Table)
	}
	return notes
}
