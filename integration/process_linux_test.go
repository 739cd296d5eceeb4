package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// usage is what a process and its children have used so far.
type usage struct {
	cpu    time.Duration
	peakMB float64 // resident
}

func usageOf(pid int) (u usage) {
	read := func(name string) string {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name)) // a process that has ended uses nothing
		return string(text)
	}
	_, stat, _ := strings.Cut(read("stat"), ") ")
	if fields := strings.Fields(stat); len(fields) > 12 {
		const tick = 10 * time.Millisecond
		u.cpu = time.Duration(numberIn(fields[11])+numberIn(fields[12])) * tick
	}
	_, peak, _ := strings.Cut(read("status"), "VmHWM:")
	u.peakMB = numberIn(peak) * 1024 / 1e6
	for _, child := range strings.Fields(read(fmt.Sprintf("task/%d/children", pid))) {
		c := usageOf(int(numberIn(child)))
		u.cpu, u.peakMB = u.cpu+c.cpu, u.peakMB+c.peakMB
	}
	return u
}

// numberIn reads the first word of text.
func numberIn(text string) float64 {
	n, _ := strconv.ParseFloat(append(strings.Fields(text), "")[0], 64)
	return n
}

func (n *node) usage() usage { return usageOf(n.process.Process.Pid) }
