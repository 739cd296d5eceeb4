// Command outpace is Caddy with its standard modules and Outpace built in.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/outpace-proxy/outpace/caddymodule"
)

func main() {
	caddycmd.Main()
}
