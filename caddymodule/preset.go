package caddymodule

import (
	"cmp"
	"slices"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/outpace-proxy/outpace/internal/dialect"
)

func checkPreset(name string) error {
	if name == "" {
		return nil
	}
	_, err := dialect.Preset(name)
	return err
}

// applyPreset puts the preset's lines under the block's own, which win.
func (v *vendorConfig) applyPreset() error {
	if v.Preset == "" {
		return nil
	}
	p, err := loadPreset(v.Preset)
	if err != nil {
		return within("preset", err)
	}
	v.Dialect = v.Dialect.Over(&p.Dialect)
	v.Scopes = slices.Concat(v.Scopes, p.Scopes)
	v.Idempotent = slices.Concat(v.Idempotent, p.Idempotent)
	v.Retry.IdempotencyKey = cmp.Or(v.Retry.IdempotencyKey, p.Retry.IdempotencyKey)
	v.Retry.Throttled = cmp.Or(v.Retry.Throttled, p.Retry.Throttled)
	return nil
}

// loadPreset parses a preset as the block of a vendor of its own, so that its
// matchers' names cannot clash with an operator's.
func loadPreset(name string) (*vendorConfig, error) {
	text, err := dialect.Preset(name)
	if err != nil {
		return nil, err
	}
	return parseVendorText("preset "+name, text)
}

func parseVendorText(file, text string) (*vendorConfig, error) {
	tokens, err := caddyfile.Tokenize([]byte("vendor {\n"+text+"\n}"), file)
	if err != nil {
		return nil, err
	}
	segment := caddyfile.Segment(tokens)
	httpcaddyfile.NewShorthandReplacer().ApplyToSegment(&segment)
	v := &vendorConfig{URL: "https://vendor.invalid"}
	return v, parseVendorBlock(v, readLine(segment).block)
}
