// Package endpoint reads node addresses and connects to them. No error or
// string that it returns contains a password.
package endpoint

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Endpoint is where a node is and how to log in to it.
type Endpoint struct {
	Network  string // tcp or unix
	Address  string
	TLS      bool
	User     string
	Password string
	Database int
	ID       string // from ?id=; may be empty
}

// String is the node's name in messages, and its default id.
func (e Endpoint) String() string {
	if e.Database != 0 {
		return e.Address + "/" + strconv.Itoa(e.Database)
	}
	return e.Address
}

// Parse reads host, host:port, an IPv6 address, a socket's path, or a redis://,
// rediss:// or unix:// URL with an optional ?db= and ?id=.
func Parse(text string) (Endpoint, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return Endpoint{}, errors.New("the address is empty")
	}
	if strings.Contains(","+strings.ToLower(text), ",password=") {
		return Endpoint{}, errors.New("want one host:port or redis:// URL for each node, not a connection string")
	}
	u, err := url.Parse(withScheme(text))
	// An unescaped / ? or # in a password moves part of it into the host.
	if err != nil || u.Fragment != "" || u.Scheme != "unix" && strings.Contains(u.Path+u.RawQuery, "@") {
		return Endpoint{}, errors.New("want one host:port or redis:// URL for each node, with special characters in a password percent-encoded")
	}
	e := Endpoint{Network: "tcp", User: u.User.Username()}
	e.Password, _ = u.User.Password()
	if e.User != "" && e.Password == "" && !strings.Contains(u.User.String(), ":") {
		// As redis-cli reads it.
		e.User, e.Password = "", e.User
	}

	database := strings.Trim(u.Path, "/")
	switch u.Scheme {
	case "redis", "rediss", "valkey", "valkeys":
		e.TLS = u.Scheme == "rediss" || u.Scheme == "valkeys"
		e.Address, err = hostPort(u)
	case "unix":
		e.Network, e.Address, database = "unix", u.Path, ""
		if u.Host != "" || u.Path == "" {
			err = errors.New("a socket needs an absolute path, as in unix:///run/redis.sock")
		}
	default:
		err = errors.New("the scheme must be redis, rediss or unix")
	}
	if err != nil {
		return Endpoint{}, err
	}
	return e, e.readQuery(u.RawQuery, database)
}

func withScheme(text string) string {
	if ip, err := netip.ParseAddr(text); err == nil && ip.Is6() {
		return "redis://[" + strings.Replace(text, "%", "%25", 1) + "]"
	}
	if _, err := netip.ParseAddrPort(text); err == nil {
		return "redis://" + strings.Replace(text, "%", "%25", 1)
	}
	switch {
	case strings.Contains(text, "://"), strings.HasPrefix(text, "unix:/"):
		return text
	case strings.HasPrefix(text, "/"):
		return "unix://" + text
	}
	return "redis://" + text
}

func hostPort(u *url.URL) (string, error) {
	host := u.Hostname()
	if ip, err := netip.ParseAddr(host); err == nil {
		host = ip.String()
	} else if host = strings.ToLower(host); host == "" || host[0] == '-' || strings.ContainsAny(host, `,;:="'$`) {
		return "", errors.New("want one host for each node, with no quotes, variables or options")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "6379"), 10, 16)
	if err != nil || port == 0 {
		return "", errors.New("the port must be from 1 to 65535")
	}
	return net.JoinHostPort(host, strconv.FormatUint(port, 10)), nil
}

func (e *Endpoint) readQuery(rawQuery, database string) error {
	query, err := url.ParseQuery(rawQuery)
	e.ID = query.Get("id")
	if database != "" && query.Has("db") && query.Get("db") != database {
		return fmt.Errorf("%s: the path and ?db= name different databases", e.Address)
	}
	database = cmp.Or(database, query.Get("db"), "0")
	query.Del("id")
	query.Del("db")
	if err != nil || len(query) > 0 {
		return fmt.Errorf("%s: the only URL parameters are db and id", e.Address)
	}
	if e.Database, err = strconv.Atoi(database); err != nil || e.Database < 0 {
		return fmt.Errorf("%s: the database must be a number from 0 up", e.Address)
	}
	return nil
}
