package ledger_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/outpace-proxy/outpace/internal/ledger"
	"github.com/outpace-proxy/outpace/internal/ledger/ledgertest"
)

func TestMemory(t *testing.T) {
	open := func(*testing.T) (ledger.Ledger, func(time.Duration)) {
		return ledger.NewMemory("salt", time.Now), time.Sleep
	}
	ledgertest.Run(t, open, synctest.Test)
}
