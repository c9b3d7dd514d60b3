package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"chsink/internal/status"
)

// This file has the routes below /api/instances that describe this instance and its peers together.

func (r routes) overview(w http.ResponseWriter, request *http.Request) {
	permit := r.access.permitOf(request)
	overview := r.deployment.overview(permit.Allowed)
	overview.Permit = permit
	answer(w, overview)
}

// overview takes no request's context, as other callers share its answer.
func (d *deployment) overview(isTrusted bool) Overview {
	workOut := func() Overview { return overviewOf(d.survey(context.Background(), isTrusted)) }
	if len(d.controller.Peers()) == 0 {
		return workOut()
	}
	return d.audience(isTrusted).overview.get("", workOut)
}

// AllTables has a mapping's tables, summed over the instances.
type AllTables struct {
	status.Tables
	// Missing names each instance whose figures are not in the sums, with the reason.
	Missing []string `json:"missing,omitempty"`
}

func (r routes) tablesOfAll(w http.ResponseWriter, request *http.Request) {
	query := request.URL.Query()
	limit := status.MostTables
	if query.Has("limit") {
		var err error
		limit, err = strconv.Atoi(query.Get("limit"))
		if err != nil || limit < 0 {
			http.Error(w, "limit must be a number of tables, like 100", http.StatusBadRequest)
			return
		}
	}

	all, err := r.deployment.tables(query.Get("mapping"), r.access.check(request) == nil)
	if find := strings.ToLower(query.Get("find")); find != "" {
		isOther := func(t status.Table) bool { return !strings.Contains(strings.ToLower(t.Table), find) }
		all.Tables = status.ListTables(slices.DeleteFunc(slices.Clone(all.Tables.Tables), isOther))
	}
	all.Tables.Tables = all.Tables.Tables[:min(len(all.Tables.Tables), limit)]
	answerOrFail(w, all, err)
}

// tables asks only about a mapping that exists, and only the instances that have just answered.
func (d *deployment) tables(mapping string, isTrusted bool) (AllTables, error) {
	overview := d.overview(isTrusted)
	isNamed := func(m Sum) bool { return m.Name == mapping || mapping == "" && len(overview.Mappings) == 1 }
	at := slices.IndexFunc(overview.Mappings, isNamed)
	if at < 0 {
		return AllTables{}, fmt.Errorf("there is no mapping %q", mapping)
	}

	m := overview.Mappings[at]
	return d.audience(isTrusted).tables.get(m.Name, func() AllTables { return d.gatherTables(overview.Instances, m, isTrusted) }), nil
}

func (d *deployment) gatherTables(instances []Instance, m Sum, isTrusted bool) AllTables {
	lists := make([]status.Tables, len(instances))
	failures := make([]string, len(instances))
	for i, instance := range instances {
		failures[i] = instance.Error
	}

	c := d.client(isTrusted, len(m.Shares))
	route := "tables?" + url.Values{"mapping": {m.Name}}.Encode()
	var all sync.WaitGroup
	for _, share := range m.Shares {
		all.Go(func() {
			var err error
			i := share.Instance
			if instances[i].Self {
				lists[i], err = tablesFor(d.controller, m.Name, isTrusted)
			} else {
				lists[i], err = askPeer[status.Tables](context.Background(), c, peerLimit, http.MethodGet, instances[i].Address, route)
			}
			failures[i] = textOf(err)
		})
	}
	all.Wait()

	var missing []string
	for i, failure := range failures {
		if failure != "" {
			missing = append(missing, instances[i].name()+": "+failure)
		}
	}
	return AllTables{Tables: sumTables(lists, len(missing) > 0), Missing: missing}
}

// sumTables joins the lists of several instances. If some are missing, no lag is known.
func sumTables(lists []status.Tables, someAreMissing bool) status.Tables {
	var tables []status.Table
	places := map[string]int{}
	longest := 0
	for _, list := range lists {
		longest = max(longest, list.Count)
		for _, t := range list.Tables {
			t.LagUnknown = t.LagUnknown || someAreMissing
			if at, isListed := places[t.Table]; isListed {
				tables[at].Add(t)
			} else {
				places[t.Table] = len(tables)
				tables = append(tables, t)
			}
		}
	}

	sum := status.ListTables(tables)
	sum.Count = max(sum.Count, longest)
	return sum
}
