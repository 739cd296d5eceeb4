package dialect

import (
	"embed"
	"fmt"
	"strings"
)

//go:embed presets/*.caddyfile
var presets embed.FS

const presetSuffix = ".caddyfile"

// Presets returns the presets' names in order.
func Presets() (names []string) {
	files, _ := presets.ReadDir("presets") // it is embedded
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), presetSuffix))
	}
	return names
}

// Preset returns a preset's lines for a vendor block. The first is a comment
// that sums it up.
func Preset(name string) (string, error) {
	text, err := presets.ReadFile("presets/" + strings.ToLower(name) + presetSuffix)
	if err != nil {
		return "", fmt.Errorf("unknown preset %q: use one of %s", name, strings.Join(Presets(), ", "))
	}
	return string(text), nil
}
