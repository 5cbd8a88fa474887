package endpoint

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gomodule/redigo/redis"
)

func TestParseTakesAddressesAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]Endpoint{
		"lock-a":                            {Address: "lock-a:6379"},
		" Lock-A.example:6380\n":            {Address: "lock-a.example:6380"},
		"redis_1:06379":                     {Address: "redis_1:6379"},
		"redis:6379":                        {Address: "redis:6379"},
		"10.0.0.1:7000/2":                   {Address: "10.0.0.1:7000", Database: 2},
		"::1":                               {Address: "[::1]:6379"},
		"[::1]":                             {Address: "[::1]:6379"},
		"[2001:DB8:0::1]:7000":              {Address: "[2001:db8::1]:7000"},
		"fe80::1%eth0":                      {Address: "[fe80::1%eth0]:6379"},
		"[fe80::1%eth0]:7000":               {Address: "[fe80::1%eth0]:7000"},
		"redis://[::1]":                     {Address: "[::1]:6379"},
		"REDIS://lock-a/":                   {Address: "lock-a:6379"},
		"valkeys://lock-a":                  {Address: "lock-a:6379", TLS: true},
		"redis://lock-a?db=3&id=east":       {Address: "lock-a:6379", Database: 3, ID: "east"},
		"rediss://app:secret@lock-c:6380/2": {Address: "lock-c:6380", TLS: true, User: "app", Password: "secret", Database: 2},
		"redis://:se%2Fc%23ret@lock-a":      {Address: "lock-a:6379", Password: "se/c#ret"},
		"redis://:p@ss:word@lock-a":         {Address: "lock-a:6379", Password: "p@ss:word"},
		"redis://secret@lock-a":             {Address: "lock-a:6379", Password: "secret"},
		"redis://app:@lock-a":               {Address: "lock-a:6379", User: "app"},
		"app:secret@lock-a:6379":            {Address: "lock-a:6379", User: "app", Password: "secret"},
		"/run/redis 1.sock":                 {Network: "unix", Address: "/run/redis 1.sock"},
		"unix:/run/redis.sock":              {Network: "unix", Address: "/run/redis.sock"},
		"unix://:secret@/run/r@1.sock?db=1": {Network: "unix", Address: "/run/r@1.sock", Password: "secret", Database: 1},
	} {
		if want.Network == "" {
			want.Network = "tcp"
		}
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%q: got %#v, %v; want %#v", text, got, err, want)
		}
	}
}

func TestParseNamesWhatIsWrong(t *testing.T) {
	for text, want := range map[string]string{
		" ":                       "empty",
		"redis://":                "one host",
		":6379":                   "one host",
		"a,b":                     "one host",
		"a:6379,b:6379":           "one host",
		"a:6379 b:6379":           "one host",
		`"a"`:                     "one host",
		"$NODES":                  "one host",
		"-h":                      "one host",
		"password=1@a":            "connection string",
		"a:0":                     "port",
		"a:65536":                 "port",
		"a:port":                  "host:port",
		"http://a":                "scheme",
		"redis://a/x":             "database",
		"redis://a/-1":            "database",
		"redis://a/1?db=2":        "different databases",
		"redis://a?ssl=true":      "only URL parameters",
		"unix://redis.sock":       "absolute path",
		"redis://:12/34@a":        "percent-encoded",
		"redis://app:pass#word@a": "percent-encoded",
		"redis://app:100%sure@a":  "percent-encoded",
	} {
		if got, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, %v; want an error that says %q", text, got, err, want)
		}
	}
}

func TestNoPartOfAPasswordLeaksFromParse(t *testing.T) {
	forms := []string{
		"redis://app:%s@host", "redis://:%s@host:0", "redis://%s@host/x", ":%s@host", "app:%s@host?x=1", "unix://:%s@/socket?x=1",
		"http://app:%s@host", "redis:/app:%s@host", "redis://host?password=%s", "host:6379,password=%s", "host -a %s",
	}
	for _, form := range forms {
		for _, special := range strings.Split(`/?#@:%&=,; \[]"`, "") {
			for _, password := range []string{"hunter" + special + "hunter", special + "hunter", "hunter" + special} {
				text := fmt.Sprintf(form, password)
				e, err := Parse(text)
				if said := fmt.Sprintf("%v %+v", err, e); strings.Contains(said, "hunter") {
					t.Errorf("%q gives %s", text, said)
				}
			}
		}
	}
}

// answering is a Dialer whose server gives these replies, and then none.
func answering(heard *[]string, replies ...string) Dialer {
	return Dialer{DialContext: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			requests := redis.NewConn(far, 0, 0)
			for _, reply := range replies {
				words, _ := redis.Strings(requests.Receive())
				*heard = append(*heard, strings.Join(words, " "))
				fmt.Fprint(far, reply+"\r\n")
			}
		}()
		return near, nil
	}}
}

func ping(conn redis.Conn) error {
	_, err := conn.Do("PING")
	return err
}

func TestDialLogsInSelectsAndGreets(t *testing.T) {
	var heard []string
	conn, err := answering(&heard, "+OK", "+OK", "+PONG").Dial(t.Context(), Endpoint{User: "app", Password: "secret", Database: 2}, ping)
	if got := strings.Join(heard, "; "); err != nil || got != "AUTH app secret; SELECT 2; PING" {
		t.Fatalf("sent %q, with error %v", got, err)
	}
	conn.Abort()
}

func TestDialTellsRefusalsFromPassingFailures(t *testing.T) {
	for _, c := range []struct {
		endpoint    Endpoint
		reply, says string
		refusal     bool
	}{
		{Endpoint{Password: "hunter"}, "-ERR unknown command 'AUTH', with args beginning with: 'hunter'", "authentication failed", true},
		{Endpoint{Password: "hunter"}, "-ERR max number of clients reached", "too many clients", false},
		{Endpoint{Database: 99}, "-ERR DB index is out of range", "no database 99", true},
		{Endpoint{Database: 1}, "-ERR SELECT is not allowed in cluster mode", "cluster mode", true},
		{Endpoint{}, "-NOAUTH Authentication required.", "needs a password", true},
		{Endpoint{}, "-READONLY You can't write against a read only replica.", "replica", true},
		{Endpoint{}, "-NOPERM this user has no permissions to run the 'eval' command", "ACL", true},
		{Endpoint{}, "-LOADING Redis is loading the dataset in memory", "LOADING", false},
	} {
		_, err := answering(new([]string), c.reply).Dial(t.Context(), c.endpoint, ping)
		_, refusal := errors.AsType[Refusal](err)
		if text := fmt.Sprint(err); refusal != c.refusal || !strings.Contains(text, c.says) || strings.Contains(text, "hunter") {
			t.Errorf("%s: got %#v", c.reply, err)
		}
	}
}

func TestDialEndsWithItsContextOnASilentServer(t *testing.T) {
	for _, e := range []Endpoint{{Password: "secret"}, {Network: "tcp", Address: "lock-a:6379", TLS: true}} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if _, err := answering(nil).Dial(ctx, e, ping); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want the context's error", err)
			}
		})
	}
}
