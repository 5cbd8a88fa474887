package fencing

import (
	"errors"
	"fmt"
	"net/http"
)

var (
	errNoToken    = fmt.Errorf("%w: the request has no %s header", ErrInvalidToken, TokenHeader)
	errSharedOnly = fmt.Errorf("%w: a shared token allows only GET, HEAD and OPTIONS", ErrInvalidToken)
)

// Middleware holds the guard around the whole of each request's handler, on
// the resource that the function names. It answers refusals as [WriteError]
// does, and marks other responses no-store, since a read from a cache would
// raise no mark.
//
// A token is not authentication: anyone who reaches the handler can send a
// high one and shut out every holder. And these marks are in memory, so they
// suit only data that is too. For other data, pass [RequestToken] to the
// guard of its store.
func (g *Guard) Middleware(resource func(*http.Request) string) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			token, err := RequestToken(r)
			if err == nil {
				err = g.do(r.Context(), token.claimOn(resource(r)), func() error {
					w.Header().Set("Cache-Control", "no-store")
					next.ServeHTTP(w, r)
					return nil
				})
			}
			if err != nil && !WriteError(w, err) {
				http.Error(w, "fencing: gave up waiting for the resource", http.StatusServiceUnavailable)
			}
		})
	}
}

// RequestToken returns the token in r's [TokenHeader]. It refuses a shared
// token unless the method is GET, HEAD or OPTIONS. Errors match ErrInvalidToken.
func RequestToken(r *http.Request) (AnyToken, error) {
	values := r.Header.Values(TokenHeader)
	if len(values) == 0 {
		return nil, errNoToken
	}
	if len(values) > 1 {
		return nil, fmt.Errorf("%w: the request has %d %s headers", ErrInvalidToken, len(values), TokenHeader)
	}
	token, err := ParseAnyToken(values[0])
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions
	if _, shared := token.(SharedToken); shared && !reads {
		return nil, errSharedOnly
	}
	return token, err
}

// WriteError answers a refusal by [RequestToken] or by any guard. It returns
// false, and writes nothing, for other errors.
//
//	412  stale token; MarkHeader has the higher one
//	428  missing token
//	400  malformed token, or invalid resource name
//	403  shared token on a method that writes
func WriteError(w http.ResponseWriter, err error) bool {
	var stale *StaleError
	switch {
	case errors.As(err, &stale):
		w.Header().Set(MarkHeader, stale.Mark.String())
		http.Error(w, stale.Error(), http.StatusPreconditionFailed)
	case errors.Is(err, errNoToken):
		http.Error(w, err.Error(), http.StatusPreconditionRequired)
	case errors.Is(err, errSharedOnly):
		http.Error(w, err.Error(), http.StatusForbidden)
	case errors.Is(err, ErrInvalidToken), errors.Is(err, ErrInvalidResource):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		return false
	}
	return true
}
