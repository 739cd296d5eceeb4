package caddymodule

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"os"
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
)

var (
	// placeholderSyntax leaves out braces that are plainly something else, such as JSON.
	placeholderSyntax = regexp.MustCompile(`(\\?)\{([A-Za-z%?][^{}\s"]*)\}`)

	globalPlaceholder  = regexp.MustCompile(`^(env\.|file\.|system\.|time\.now)`)
	ownPlaceholder     = regexp.MustCompile(`^outpace\.((param|header)\..+|body_tokens|credential)$`)
	requestPlaceholder = regexp.MustCompile(`^http\.(` +
		`(vars|auth\.user|regexp|matchers|response\.header)\..+|` +
		`request\.(` +
		`(header|cookie|tls|uri\.query)\..+|host\.labels\.\d+|remote\.host/.+|` +
		`method|orig_method|scheme|proto|proto_name|host|port|hostport|uuid|duration|duration_ms|` +
		`(local|remote)(\.host|\.port)?|` +
		`(orig_)?uri(_escaped|\.path(_escaped|\.\d+|\.dir|\.file(\.base|\.ext)?)?|\.query(_escaped)?|\.prefixed_query)?` +
		`))$`)
)

// placeholders yields each placeholder in a vendor block, after the name of its option.
func (v *vendorConfig) placeholders() iter.Seq2[string, string] {
	templates := map[string][]string{
		"url":         {v.URL},
		"header_up":   headerTemplates(v.HeaderUp),
		"header_down": headerTemplates(v.HeaderDown),
		"caller":      {v.Caller},
	}
	v.addTemplates(templates)
	for _, l := range v.Limits {
		if l != nil {
			l.addTemplates(templates)
		}
	}
	for _, rule := range v.Scopes {
		templates["scope"] = append(templates["scope"], valueOr(rule, scopeRule{}).Values...)
	}
	if t := v.Transport; t != nil {
		templates["transport"] = []string{string(t.NetworkProxyRaw), valueOr(t.TLS, reverseproxy.TLSConfig{}).ServerName}
	}
	return func(yield func(string, string) bool) {
		for option, texts := range templates {
			for _, name := range placeholdersIn(strings.Join(texts, " ")) {
				if !yield(option, name) {
					return
				}
			}
		}
	}
}

func (l *limitConfig) addTemplates(templates map[string][]string) {
	templates["key"] = append(templates["key"], l.Key...)
	for _, rule := range l.Costs {
		templates["cost"] = append(templates["cost"], valueOr(rule, costRule{}).Values...)
	}
}

func placeholdersIn(text string) (names []string) {
	for _, parts := range placeholderSyntax.FindAllStringSubmatch(text, -1) {
		if escaped := parts[1] != ""; !escaped {
			names = append(names, parts[2])
		}
	}
	return names
}

func headerTemplates(ops *headers.HeaderOps) (texts []string) {
	if ops == nil {
		return nil
	}
	for _, h := range []http.Header{ops.Add, ops.Set} {
		for name, values := range h {
			texts = append(append(texts, name), values...)
		}
	}
	for _, replacements := range ops.Replace {
		for _, r := range replacements {
			// In a replacement, ${name} is a group of the regular expression.
			texts = append(texts, r.Search, strings.ReplaceAll(r.Replace, "${", ""))
		}
	}
	return append(texts, ops.Delete...)
}

// checkPlaceholders refuses a misspelt placeholder, which Caddy would leave in
// the text or make empty.
func (v *vendorConfig) checkPlaceholders() error {
	for option, name := range v.placeholders() {
		switch {
		case globalPlaceholder.MatchString(name):
		case option == "url":
			return fmt.Errorf("the URL may not depend on the request, as {%s} does", name)
		case option != "header_down" && strings.HasPrefix(name, "http.response."):
			return fmt.Errorf("%s: {%s} is not known before the call is sent", option, name)
		case !requestPlaceholder.MatchString(name) && !ownPlaceholder.MatchString(name):
			return fmt.Errorf("%s: unknown placeholder {%s}", option, name)
		}
	}
	return nil
}

// checkEnvironment refuses the global placeholders that have no value here.
func (v *vendorConfig) checkEnvironment() (err error) {
	for option, name := range v.placeholders() {
		err = errors.Join(err, within(option, checkGlobal(name)))
	}
	return err
}

func checkGlobal(name string) error {
	if variable, ok := strings.CutPrefix(name, "env."); ok {
		return require(os.Getenv(variable) != "", "{%s} is not set", name)
	}
	if !globalPlaceholder.MatchString(name) {
		return nil
	}
	value, _ := caddy.NewReplacer().GetString(name)
	return require(value != "", "{%s} is unknown or empty", name)
}

// expandGlobals is for text from the config, never from a caller.
func expandGlobals(text string) string { return caddy.NewReplacer().ReplaceKnown(text, "") }

// fillIn expands an option that may hold only global placeholders.
func fillIn(text string) (string, error) {
	for _, name := range placeholdersIn(text) {
		if err := cmp.Or(require(globalPlaceholder.MatchString(name), "unknown placeholder {%s}", name), checkGlobal(name)); err != nil {
			return "", err
		}
	}
	return expandGlobals(text), nil
}
