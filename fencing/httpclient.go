package fencing

import (
	"context"
	"fmt"
	"net/http"
)

// The headers of the HTTP guard.
const (
	// TokenHeader carries a token's text in a request.
	TokenHeader = "Fencing-Token"
	// MarkHeader carries the higher token in a response that refuses a stale one.
	MarkHeader = "Fencing-Mark"
)

type tokenKey struct{}

// NewContext returns a context whose requests [Transport] sends with token.
func NewContext(ctx context.Context, token AnyToken) context.Context {
	return context.WithValue(ctx, tokenKey{}, token)
}

// Transport is an http.RoundTripper that sets [TokenHeader] on each request
// whose context came from [NewContext]. The zero value is ready to use.
type Transport struct {
	Base http.RoundTripper // nil means http.DefaultTransport
}

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if token, ok := request.Context().Value(tokenKey{}).(AnyToken); ok {
		text, err := marshalText(token)
		if err != nil {
			if request.Body != nil {
				request.Body.Close()
			}
			return nil, err
		}
		request = request.Clone(request.Context())
		if request.Header == nil {
			request.Header = http.Header{}
		}
		request.Header.Set(TokenHeader, string(text))
	}
	return t.base().RoundTrip(request)
}

// CloseIdleConnections passes http.Client's call of that name on to Base.
func (t Transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base()}).CloseIdleConnections()
}

func (t Transport) base() http.RoundTripper {
	if t.Base == nil {
		return http.DefaultTransport
	}
	return t.Base
}

// ResponseError returns a *StaleError, whose Resource is the request's path,
// if a guard refused the request's token as stale. It returns nil for every
// other response, so check the status too.
func ResponseError(response *http.Response) error {
	text := response.Header.Get(MarkHeader)
	if response.StatusCode != http.StatusPreconditionFailed || text == "" {
		return nil
	}
	mark, err := ParseToken(text)
	if err != nil {
		return fmt.Errorf("%w, with a malformed %s header", ErrStale, MarkHeader)
	}
	stale := &StaleError{Mark: mark}
	if request := response.Request; request != nil {
		stale.Resource = request.URL.Path
		if token, err := RequestToken(request); err == nil {
			stale.Token = token.claimOn("").token
		}
	}
	return stale
}
