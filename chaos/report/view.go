package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/quorumlock/quorumlock/chaos"
	"github.com/quorumlock/quorumlock/chaos/history"
)

const listedRefusals = 50

// view is a result as the page shows it.
type view struct {
	*chaos.Result
	Violations []violation
	Refusals   []refusal
	Timeline   timeline
}

type violation struct {
	history.Violation
	Number   int    `json:"number"`
	Property string `json:"property"`
}

type refusal struct {
	history.Access
	Grant history.Grant
}

// timeline is the data of timeline.js.
type timeline struct {
	Nodes      int             `json:"nodes"`
	Clients    int             `json:"clients"`
	Healed     time.Duration   `json:"healed_ns"`
	Elapsed    time.Duration   `json:"elapsed_ns"`
	Truncated  bool            `json:"truncated"`
	Faults     []history.Fault `json:"faults"`
	Grants     []history.Grant `json:"grants"`
	Violations []violation     `json:"violations"`
}

func newView(r *chaos.Result) view {
	v := view{Result: r}
	for _, property := range r.Verdict.Properties {
		for _, found := range property.Violations {
			v.Violations = append(v.Violations, violation{Violation: found, Property: property.Name})
		}
	}
	slices.SortStableFunc(v.Violations, func(a, b violation) int { return cmp.Compare(a.At, b.At) })
	for i := range v.Violations {
		v.Violations[i].Number = i + 1
	}
	for _, grant := range r.Grants {
		for _, access := range grant.Accesses {
			if access.Refused && len(v.Refusals) < listedRefusals {
				v.Refusals = append(v.Refusals, refusal{access, grant})
			}
		}
	}
	v.Timeline = timeline{
		Nodes: r.Nodes, Clients: r.Clients, Healed: r.Healed, Elapsed: r.Elapsed, Truncated: len(r.Grants) < r.Verdict.Totals.Grants,
		Faults: r.Faults, Grants: r.Grants, Violations: v.Violations,
	}
	return v
}
