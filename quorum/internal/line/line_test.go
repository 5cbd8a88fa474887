package line

import "testing"

// join adds a writer for each w and a reader for each r, and marks who may ask.
func join(lines *Lines, key, kinds string) (places []*Place, mayAsk string) {
	for _, kind := range kinds {
		p := new(Place)
		places, mayAsk = append(places, p), mayAsk+mark(lines.Join(p, key, kind == 'r', 100))
	}
	return places, mayAsk
}

func mark(yes bool) string {
	if yes {
		return "x"
	}
	return "."
}

// woken takes the signals, and marks who had one.
func woken(places []*Place) (marks string) {
	for _, p := range places {
		wake, _ := p.Wait()
		select {
		case <-wake:
			marks += mark(true)
		default:
			marks += mark(false)
		}
	}
	return marks
}

func want(t *testing.T, what, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", what, got, want)
	}
}

func TestOnlyTheFirstOrARunOfReadersMayAsk(t *testing.T) {
	for kinds, marks := range map[string]string{"www": "x..", "wrr": "x..", "rrr": "xxx", "rrwr": "xx.."} {
		_, mayAsk := join(new(Lines), "key", kinds)
		want(t, kinds, mayAsk, marks)
	}
	var lines Lines
	readers, _ := join(&lines, "key", "rr")
	readers[0].Wait()
	_, mayAsk := join(&lines, "key", "r")
	want(t, "behind a reader that was turned away", mayAsk, ".")
}

func TestLeavingWakesTheSuccessorOfTheFirstOnly(t *testing.T) {
	var lines Lines
	p, _ := join(&lines, "key", "wwww")
	p[1].Leave(false)
	p[3].Leave(false)
	late, _ := join(&lines, "key", "w")
	p = append(p, late...)
	want(t, "after two gave up", woken(p), ".....")
	p[0].Leave(true)
	want(t, "after the first", woken(p), "..x..")
	_, isFirst := p[2].Wait()
	_, alsoFirst := p[4].Wait()
	want(t, "first", mark(isFirst)+mark(alsoFirst), "x.")
	p[2].Leave(false)
	want(t, "after the next", woken(p), "....x")

	if p[4].Leave(true); len(lines.byKey) != 0 {
		t.Errorf("%d lines are left", len(lines.byKey))
	}
}

func TestGrantedReaderWakesTheReadersUpToAWriter(t *testing.T) {
	for granted, marks := range map[bool]string{true: ".xx..", false: ".x..."} {
		p, _ := join(new(Lines), "key", "rrrwr")
		woken(p)
		p[0].Leave(granted)
		want(t, "woken", woken(p), marks)
	}
}

func TestWakeReachesTheFirstOfThatKey(t *testing.T) {
	var lines Lines
	a, _ := join(&lines, "a", "ww")
	b, mayAsk := join(&lines, "b", "ww")
	want(t, "may ask for another key", mayAsk, "x.")
	all := []*Place{a[0], a[1], b[0], b[1]}
	woken(all)
	for _, key := range []string{"b", "b", "nobody's"} {
		lines.Wake(key)
	}
	want(t, "Wake", woken(all), "..x.")
	lines.WakeAll()
	want(t, "WakeAll", woken(all), "x.x.")
	for i, p := range all {
		if p.Arrival != 100+int64(i) {
			t.Errorf("arrival %d is %d", i, p.Arrival)
		}
	}
}
