package caddymodule

import (
	"net/http"

	"github.com/caddyserver/caddy/v2"

	"github.com/outpace-proxy/outpace/internal/call"
)

// rule is a pointer to a config line that has a match.
type rule interface {
	matcher() *match
}

func (m *match) matcher() *match { return m }

func provisionMatches[R rule](ctx caddy.Context, rules []R) error {
	for _, r := range rules {
		m := r.matcher()
		if m.Match == nil {
			continue
		}
		loaded, err := ctx.LoadModule(m, "Match")
		if err != nil {
			return err
		}
		if err := m.sets.FromInterface(loaded); err != nil {
			return err
		}
	}
	return nil
}

// matches leaves out the text of a matcher's error, which may quote the request.
func (m *match) matches(r *http.Request) (bool, error) {
	ok, err := m.sets.AnyMatchWithError(r)
	if err != nil {
		return false, call.Refuse(call.BadRequest, "one of the vendor's matchers could not be evaluated for this request")
	}
	return ok, nil
}

// firstMatch returns nil if no rule matches.
func firstMatch[R rule](rules []R, r *http.Request) (none R, _ error) {
	for _, rule := range rules {
		if ok, err := rule.matcher().matches(r); ok || err != nil {
			return rule, err
		}
	}
	return none, nil
}
