package integration

import (
	"encoding/json"
	"strings"
	"sync"
)

// A logBuffer holds all that a node's processes have printed.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

// A logEntry is one JSON line of the log.
type logEntry map[string]any

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// entries returns the lines with the given message, oldest first.
func (b *logBuffer) entries(message string) []logEntry {
	var found []logEntry
	for line := range strings.Lines(b.String()) {
		var entry logEntry
		if json.Unmarshal([]byte(line), &entry) == nil && entry["msg"] == message {
			found = append(found, entry)
		}
	}
	return found
}
