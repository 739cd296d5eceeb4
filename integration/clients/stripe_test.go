package clients

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"testing"

	"github.com/stripe/stripe-go/v85"

	"github.com/outpace-proxy/outpace/integration/testvendor"
)

const stripeOptions = "preset stripe"

// A till stands in for Stripe: it makes one payment for each Idempotency-Key,
// and one for each call without a key.
type till struct {
	mu       sync.Mutex
	payments int
	byKey    map[string]int
}

// perform returns the number of the call's payment.
func (s *till) perform(r *http.Request) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := r.Header.Get("Idempotency-Key")
	if key == "" || s.byKey[key] == 0 {
		s.payments++
		s.byKey[key] = s.payments
	}
	return s.byKey[key]
}

func (s *till) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.payments
}

func (s *till) answer(w http.ResponseWriter, r *http.Request) {
	answerJSON(w, http.StatusOK, fmt.Sprintf(`{"id":"pi_%d","object":"payment_intent","amount":%s}`, s.perform(r), r.FormValue("amount")))
}

func (s *till) hangUp(w http.ResponseWriter, r *http.Request) {
	s.perform(r)
	testvendor.HangUp(w, r)
}

func (*till) throttle(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Stripe-Rate-Limited-Reason", "global-rate")
	answerJSON(w, http.StatusTooManyRequests, `{"error":{"type":"invalid_request_error","code":"rate_limit","message":"Slow down."}}`)
}

type tillHandler func(*till, http.ResponseWriter, *http.Request)

// startTill runs a till that treats its first call with first, and answers the rest.
func startTill(t *testing.T, first tillHandler, options ...string) (proxy, *testvendor.Vendor, *till) {
	t.Helper()
	s := &till{byKey: make(map[string]int)}
	p, v := startPair(t, func(w http.ResponseWriter, r *http.Request) {
		if testvendor.Number(r) == 1 {
			first(s, w, r)
			return
		}
		s.answer(w, r)
	}, options...)
	return p, v, s
}

// pay leaves the SDK's own retries on, as they are by default.
func pay(t *testing.T, p proxy) (*stripe.PaymentIntent, error) {
	backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:           stripe.String(p.whole),
		LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull},
	})
	return stripe.NewClient("sk_test_dummy", stripe.WithBackends(backends)).V1PaymentIntents.Create(patient(t),
		&stripe.PaymentIntentCreateParams{Amount: stripe.Int64(1250), Currency: stripe.String("eur")})
}

func TestStripePaysExactlyOnce(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name     string
		first    tillHandler
		attempts int
	}{
		{"answered", (*till).answer, 1},
		{"performed and hung up", (*till).hangUp, 2},
		{"throttled", (*till).throttle, 2},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			p, v, s := startTill(t, tc.first, stripeOptions)
			payment, err := pay(t, p)
			if err != nil {
				t.Fatal(err)
			}
			if s.count() != 1 || payment.ID != "pi_1" || payment.Amount != 1250 {
				t.Errorf("made %d payments and got %s of %d, want only pi_1 of 1250", s.count(), payment.ID, payment.Amount)
			}
			wantArrivals(t, v, tc.attempts)
			if got := payment.LastResponse.Header.Get("Outpace-Attempts"); got != fmt.Sprint(tc.attempts) {
				t.Errorf("the proxy made %q attempts, want all %d", got, tc.attempts)
			}
		})
	}
}

// Unless the config says that the vendor honours Idempotency-Key, neither the
// proxy nor the SDK may send the payment again.
func TestStripeDoesNotRepeatAnUnsafePayment(t *testing.T) {
	t.Parallel()
	p, v, _ := startTill(t, (*till).hangUp)
	_, err := pay(t, p)
	failure, ok := errors.AsType[*stripe.Error](err)
	if !ok || failure.HTTPStatusCode != http.StatusBadGateway || failure.Type != stripe.ErrorTypeAPI {
		t.Fatalf("got %v, want an api_error with status 502", err)
	}
	if got := failure.LastResponse.Header.Get("Outpace-Outcome"); got != "unknown" {
		t.Errorf("the outcome is %q, want unknown", got)
	}
	wantArrivals(t, v, 1)
}

func TestStripeReportsADeferral(t *testing.T) {
	t.Parallel()
	p, v := startSpent(t, stripeOptions)
	_, err := pay(t, p)
	deferral, ok := errors.AsType[*stripe.Error](err)
	if !ok {
		t.Fatalf("got %v, want the SDK's own error", err)
	}
	wantDeferral(t, v, deferral.HTTPStatusCode, deferral.Msg)
}
