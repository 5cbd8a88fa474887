package report_test

import (
	"encoding/json"
	"io"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/quorumlock/quorumlock/chaos"
	"github.com/quorumlock/quorumlock/chaos/history"
	"github.com/quorumlock/quorumlock/chaos/report"
)

const markup = `</script></title><img src=x onerror="alert(1)"><!--`

func failedRun() *chaos.Result {
	grant := history.Grant{ID: 1, Lock: markup, Workload: markup, Token: 1<<53 - 1, Accesses: []history.Access{{Write: true, Refused: true}}}
	return &chaos.Result{
		Subject: markup, Server: markup, Replay: "quorumlock chaos --seed 7 " + markup, Workloads: []string{markup},
		Grants: []history.Grant{grant}, Faults: []history.Fault{{Kind: markup, Text: markup}},
		Verdict: history.Verdict{Status: history.Violated, Properties: []history.Property{
			{Name: history.Tokens, Status: history.Pass},
			{Name: history.Updates, Status: history.Violated, Summary: markup, Violations: []history.Violation{
				{Lock: markup, Text: "It erased their work." + markup, Grants: []history.Grant{grant}},
			}},
		}},
	}
}

func render(t *testing.T, write func(io.Writer, *chaos.Result) error, wants ...string) string {
	t.Helper()
	var out strings.Builder
	if err := write(&out, failedRun()); err != nil {
		t.Fatal(err)
	}
	for _, want := range wants {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
	return out.String()
}

func TestText(t *testing.T) {
	render(t, report.Text, `PASS +tokens`, `FAIL +updates`, `It erased their work`, `Replay: quorumlock chaos --seed 7`)
}

func TestJSONKeepsEverything(t *testing.T) {
	var decoded chaos.Result
	if err := json.Unmarshal([]byte(render(t, report.JSON)), &decoded); err != nil || !reflect.DeepEqual(&decoded, failedRun()) {
		t.Errorf("decoded %+v, %v", decoded, err)
	}
}

func TestHTMLIsSelfContainedAndKeepsNamesAsText(t *testing.T) {
	page := render(t, report.HTML, `<title>FAIL`, `It erased their work`, `token 9007199254740991`, `never fired`, `&lt;img src=x`)
	if found := regexp.MustCompile(`<img|<!--|<link|<script src|url\(|https?:|innerHTML`).FindString(page); found != "" {
		t.Errorf("the page has %s", found)
	}
	var timeline struct{ Grants []history.Grant }
	data := regexp.MustCompile(`id="data">(.*?)</script>`).FindStringSubmatch(page)[1]
	if err := json.Unmarshal([]byte(data), &timeline); err != nil || !reflect.DeepEqual(timeline.Grants, failedRun().Grants) {
		t.Errorf("the timeline has %+v, %v", timeline, err)
	}
}
