package caddymodule

import (
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/outpace-proxy/outpace/internal/call"
	"github.com/outpace-proxy/outpace/internal/proxy"
	"github.com/outpace-proxy/outpace/internal/retry"
)

// script evaluates a vendor block's matchers and placeholders for each call.
type script struct {
	*vendorConfig
	retry *retry.Policy
}

func newScript(ctx caddy.Context, v *vendorConfig, c *proxy.Config) (*script, error) {
	if err := v.HeaderUp.Provision(ctx); err != nil {
		return nil, within("header_up", err)
	}
	if err := v.HeaderDown.Provision(ctx); err != nil {
		return nil, within("header_down", err)
	}
	if err := provisionMatches(ctx, v.Idempotent); err != nil {
		return nil, within("idempotent", err)
	}
	return &script{v, &c.Retry}, nil
}

func (s *script) Describe(r *proxy.Request, d *proxy.Description) error {
	// Caddy's placeholders are bound to the incoming request, so for the moment
	// that has the vendor's path.
	in := r.In.URL
	defer func(path, raw string) { in.Path, in.RawPath = path, raw }(in.Path, in.RawPath)
	in.Path, in.RawPath = r.Out.URL.Path, r.Out.URL.RawPath

	if s.HeaderUp != nil {
		r.Out = r.Out.WithContext(r.In.Context())
		s.HeaderUp.ApplyToRequest(r.Out)
	}
	rule, err := firstMatch(s.Idempotent, r.In)
	if err != nil {
		return err
	}
	if d.Idempotent = s.retry.Idempotent(r.Out.Method, r.Out.Header); rule != nil {
		d.Idempotent = !rule.Off
	}
	if d.Caller == "" {
		d.Caller, _ = caddyhttp.GetVar(r.In.Context(), caddyhttp.ClientIPVarKey).(string)
	}
	d.Claim = call.Claim{
		Host:    r.Salt.Key("host", r.Label),
		Scope:   r.Salt.Key("limit ", r.Label, credential(r.Out.Header)),
		Charges: []call.Charge{{Key: r.Salt.Key("limit ", r.Label, ""), Cost: 1}},
		Calls:   1,
		Cost:    1,
	}
	return nil
}

func (s *script) EditAnswer(r *proxy.Request, header http.Header) {
	if s.HeaderDown != nil {
		s.HeaderDown.ApplyTo(header, replacer(r.In))
	}
}

func replacer(r *http.Request) *caddy.Replacer {
	return r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer)
}

// credential is what tells one of a vendor's accounts from another. A signature
// is not one: it differs on every call.
func credential(h http.Header) string {
	scheme, token, _ := strings.Cut(h.Get("Authorization"), " ")
	if strings.EqualFold(scheme, "Bearer") || strings.EqualFold(scheme, "Basic") || strings.EqualFold(scheme, "token") {
		return strings.TrimSpace(token)
	}
	return h.Get("X-Api-Key")
}
