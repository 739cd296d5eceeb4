package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

// vendorParser reads the lines of one vendor block.
type vendorParser struct {
	v        *vendorConfig
	matchers map[string]caddy.ModuleMap // by @name
}

func parseVendorBlock(v *vendorConfig, block []line) error {
	p := vendorParser{v, make(map[string]caddy.ModuleMap)}
	var rest []line
	for _, l := range block {
		if !strings.HasPrefix(l.name, "@") {
			rest = append(rest, l)
		} else if err := p.defineMatcher(l); err != nil {
			return l.place(within(l.name, err))
		}
	}
	if err := p.options().parse(rest, v.check); err != nil {
		return err
	}
	return v.checkWhole()
}

func (p vendorParser) options() options {
	v := p.v
	o := p.limitOptions(&v.limitConfig)
	maps.Copy(o, options{
		"limit":        {read: p.limit, repeats: true, hasBlock: true},
		"mode":         fields("enforce|observe", text(&v.Mode)),
		"max_keys":     fields("<count>", number(&v.MaxKeys)),
		"caller":       fields("<placeholder>", text(&v.Caller)),
		"priority":     p.ruleOption(v.addPriority),
		"background":   block(v.Background.options(), v.Background.check, nil),
		"preset":       fields("<name>", text(&v.Preset)),
		"dialect":      dialectOption(&v.Dialect),
		"scope":        p.ruleOption(v.addScope),
		"learn":        toggle(&v.Learn),
		"margin":       fields("<duration>|response", text(&v.Margin)),
		"max_wait":     fields("<duration> [<ceiling>]", duration(&v.MaxWait), duration(&v.MaxWaitCeiling)),
		"queue":        fields("<calls>", number(&v.Queue)),
		"defer_status": fields("503|429", number(&v.DeferStatus)),
		"timeouts":     block(v.Timeouts.options(), v.Timeouts.check, nil),
		"max_buffer":   fields("<size>", size(&v.MaxBuffer)),
		"header_up":    headerOption(&v.HeaderUp),
		"header_down":  headerOption(&v.HeaderDown),
		"transport":    {read: p.transport, hasBlock: true},
		"retry":        block(v.Retry.options(), v.Retry.check, &v.Retry.Off),
		"idempotent":   {read: p.idempotent, repeats: true},
		"breaker":      block(v.Breaker.options(), v.Breaker.check, &v.Breaker.Off),
		"jobs":         {read: p.jobs, hasBlock: true},
		"max_pause":    fields("<duration>", duration(&v.MaxPause)),
	})
	return o
}

func (t *timeoutsConfig) options() options {
	return options{
		"connect":  fields("<duration>", duration(&t.Connect)),
		"response": fields("<duration>", duration(&t.Response)),
		"idle":     fields("<duration>", duration(&t.Idle)),
		"total":    fields("<duration>", duration(&t.Total)),
	}
}

func (r *retryConfig) options() options {
	return options{
		"attempts":        fields("<count>", number(&r.Attempts)),
		"backoff":         fields("<first> [<longest>]", duration(&r.Backoff), duration(&r.MaxBackoff)),
		"statuses":        statusesOption(&r.Statuses),
		"budget":          fields("<percentage>", percent(&r.Budget)),
		"idempotency_key": fields("<header>", text(&r.IdempotencyKey)),
		"throttled":       toggle(&r.Throttled),
	}
}

func statusesOption(statuses *[]int) option {
	return option{read: func(l line) error {
		*statuses = nil
		for _, text := range l.args {
			var status *int
			if err := number(&status)(text); err != nil {
				return err
			}
			*statuses = append(*statuses, *status)
		}
		return l.wantArgs(1, math.MaxInt, "<status>...")
	}}
}

func (b *breakerConfig) options() options {
	return options{
		"failures": fields("<count>", number(&b.Failures)),
		"ratio":    fields("<percentage> [<calls>]", percent(&b.Ratio), number(&b.RatioCalls)),
		"cooldown": fields("<duration>", duration(&b.Cooldown)),
	}
}

func headerOption(ops **headers.HeaderOps) option {
	return option{repeats: true, read: func(l line) error {
		if err := l.wantArgs(1, 3, "[+|-]<field> [<value>|<regexp> <replacement>]"); err != nil {
			return err
		}
		*ops = cmp.Or(*ops, new(headers.HeaderOps))
		args := append(l.args, "")
		if len(l.args) == 3 {
			return headers.CaddyfileHeaderOp(*ops, args[0], args[1], &args[2])
		}
		return headers.CaddyfileHeaderOp(*ops, args[0], args[1], nil)
	}}
}

func (p vendorParser) transport(l line) error {
	if len(l.args) > 1 || len(l.args) == 1 && l.args[0] != "http" {
		return errors.New("write transport with a block of options")
	}
	// Caddy's parser takes one token before the block.
	p.v.Transport = new(reverseproxy.HTTPTransport)
	return p.v.Transport.UnmarshalCaddyfile(caddyfile.NewDispenser(l.tokens[len(l.args):]))
}

func (p vendorParser) jobs(l line) error {
	p.v.Jobs = new(jobsConfig)
	return block(p.v.Jobs.options(), p.v.Jobs.check, nil).read(l)
}

func (p vendorParser) idempotent(l line) error {
	m, args, err := p.takeMatcher(l.args)
	if err != nil {
		return err
	}
	off := len(args) == 1 && strings.EqualFold(args[0], "off")
	p.v.Idempotent = append(p.v.Idempotent, &idempotentRule{match: m, Off: off})
	return require(len(args) < len(l.args) && (off || len(args) == 0), "write idempotent <matcher> [off]")
}

func (p vendorParser) defineMatcher(l line) error {
	if p.matchers[l.name] != nil {
		return errors.New("is repeated")
	}
	d := caddyfile.NewDispenser(l.tokens)
	d.Next()
	set, err := caddyhttp.ParseCaddyfileNestedMatcherSet(d)
	if err != nil {
		return err
	}
	p.matchers[l.name] = set
	return require(len(set) > 0, "matches on nothing")
}

// takeMatcher reads a leading @name, /path or *, if there is one.
func (p vendorParser) takeMatcher(args []string) (match, []string, error) {
	if len(args) == 0 {
		return match{}, args, nil
	}
	var set caddy.ModuleMap
	switch first := args[0]; {
	case first == "*":
		return match{}, args[1:], nil
	case strings.HasPrefix(first, "/"):
		set = caddy.ModuleMap{"path": caddyconfig.JSON(caddyhttp.MatchPath{first}, nil)}
	case strings.HasPrefix(first, "@"):
		if set = p.matchers[first]; set == nil {
			return match{}, nil, fmt.Errorf("unknown matcher %s: define it in this vendor's block", first)
		}
	default:
		return match{}, args, nil
	}
	return match{Match: caddyhttp.RawMatcherSets{set}}, args[1:], nil
}
