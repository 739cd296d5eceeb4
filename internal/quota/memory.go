package quota

import (
	"context"
	"sync"
	"time"

	"github.com/outpace-proxy/outpace/internal/call"
)

// Memory is the ledger of a single node.
type Memory struct {
	salt    call.Salt
	clock   func() time.Time
	journal Journal // or nil

	// mu guards the fields below, and the grants. The clock is read inside it,
	// because meters must never see time go backwards.
	mu         sync.Mutex
	rules      Rules
	counted    countedLimits // has every limit of the rules, and may have more
	keys       table
	seq        uint64 // the last sequence number; these order grants and answers, even within one instant
	previous   previousProcess
	paused     bool                 // by an operator
	roundsDown bool                 // the vendor has been seen to round its resets down
	recent     [recentKeys]call.Key // a ring of the keys that were last granted or refused
	touched    uint                 // the number of keys that were ever put in recent

	promoted limitNames // limits that a reload in progress is about to give a long window
}

// NewMemory returns an empty ledger with no limits.
func NewMemory(salt call.Salt, clock func() time.Time) *Memory {
	return &Memory{salt: salt, clock: clock, keys: newTable()}
}

// Salt implements Ledger.
func (m *Memory) Salt() call.Salt { return m.salt }

// Peek implements Ledger.
func (m *Memory) Peek(claim *call.Claim) (*Block, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.block(m.now(), claim), nil
}

// Sync implements Ledger. No other node writes to the store.
func (m *Memory) Sync(context.Context) error { return nil }

// Take reserves a claim and confirms it.
func (m *Memory) Take(ctx context.Context, claim *call.Claim) (Grant, *Block, error) {
	reservation, block := m.Reserve(claim)
	if block != nil {
		return nil, block, nil
	}
	return reservation.Confirm(ctx)
}

// Reserve implements Ledger.
func (m *Memory) Reserve(claim *call.Claim) (Reservation, *Block) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.now()
	if block := m.block(now, claim); block != nil {
		m.noteRefusal(claim, block)
		return nil, block
	}
	if block := m.keys.makeRoom(now, claim, m.rules.MaxKeys); block != nil {
		return nil, block
	}
	return m.grant(now, claim), nil
}

// Trip implements Ledger. There is no other node to tell.
func (m *Memory) Trip(call.Resource, time.Duration) {}

// Watch implements Ledger. Nothing outside this node changes it.
func (m *Memory) Watch(Watcher) {}

// OnCommand implements Ledger. There is no other node.
func (m *Memory) OnCommand(func(Command)) {}

func (m *Memory) block(now time.Time, claim *call.Claim) (block *Block) {
	if claim.OnlyCharges {
		return m.chargesBlock(now, claim)
	}
	if m.paused {
		return (&Block{Reason: call.OperatorPause}).on(call.OfHost, claim.Host)
	}
	if e := m.keys.find(claim.Host); e != nil {
		block = e.scope.block(now, claim).on(call.OfHost, claim.Host)
	}
	if e := m.credentialOf(claim); e != nil {
		block = longer(block, e.scope.block(now, claim).on(call.OfCredential, claim.Credential))
	}
	if e := m.keys.find(claim.Scope); e != nil {
		block = longer(block, e.scope.ownBlock(now, claim))
	}
	return longer(block, m.chargesBlock(now, claim))
}

func (m *Memory) chargesBlock(now time.Time, claim *call.Claim) (block *Block) {
	for _, charge := range claim.Charges {
		l := m.rules.Limits[charge.Limit]
		if l == nil {
			continue
		}
		block = longer(block, m.previous.waitOut(now, l, charge))
		var a *account
		if e := m.keys.find(charge.Key); e != nil {
			a = &e.account
		} else if claim.Calls > 1 || charge.Saved != (call.SavedRoom{}) {
			a = new(account) // the calls ahead may fill even an unused key
		} else {
			continue
		}
		a.adopt(now, m.counted[charge.Limit])
		block = longer(block, a.block(now, l, charge).on(call.OfLimit, charge.Key))
	}
	return block
}

// credentialOf returns the entry of the claim's credential, or nil. Only a pause makes one.
func (m *Memory) credentialOf(claim *call.Claim) *entry {
	if claim.Credential == 0 {
		return nil
	}
	return m.keys.find(claim.Credential)
}

func (m *Memory) nextSeq() uint64 {
	m.seq++
	return m.seq
}
