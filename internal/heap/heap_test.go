package heap_test

import (
	"flag"
	"testing"

	"pgregory.net/rapid"

	"github.com/outpace-proxy/outpace/internal/heap"
)

func init() { _ = flag.Set("rapid.seed", "1") } // the command line wins

type item struct{ rank, place int }

func TestLeastStaysOnTop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := heap.New(func(a, b *item) bool { return a.rank < b.rank }, func(i *item) *int { return &i.place })
		items, in := make([]item, 12), make(map[*item]bool)
		for range 60 {
			it := &items[rapid.IntRange(0, len(items)-1).Draw(t, "item")]
			if rapid.Bool().Draw(t, "put") {
				it.rank, in[it] = rapid.IntRange(0, 20).Draw(t, "rank"), true
				h.Put(it)
			} else {
				delete(in, it)
				h.Remove(it)
			}
			if h.Len() != len(in) || (it.place != 0) != in[it] {
				t.Fatalf("holds %d of %d items, and the last one changed has place %d", h.Len(), len(in), it.place)
			}
			for other := range in {
				if !in[h.Top()] || other.rank < h.Top().rank {
					t.Fatalf("%+v is above %+v", h.Top(), other)
				}
			}
		}
	})
}
