package jobs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// Secret encrypts what jobs store of their calls and answers.
type Secret struct {
	mark string      // tells what it has sealed from what another has
	aead cipher.AEAD // nil for no secret
}

// plainMark is the mark of no secret.
const plainMark = "-"

// ErrWrongSecret says that something was stored under another secret.
var ErrWrongSecret = errors.New("the secret is missing, or is not the one with which the job was stored")

// NewSecret makes a key of any text. With none, jobs are stored as they are.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{mark: plainMark}
	}
	// None of these can fail with such sizes.
	key, _ := pbkdf2.Key(sha256.New, text, []byte("outpace jobs"), 100_000, 36)
	block, _ := aes.NewCipher(key[:32])
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return Secret{hex.EncodeToString(key[32:]), aead}
}

// Is reports whether two secrets were made of the same text.
func (s Secret) Is(other Secret) bool { return s.mark == other.mark }

// CheckSecret fails if the secret would strand jobs. One that some waiting job
// needs passes, or no secret would do once nodes have stored jobs under two. So
// does a store that cannot be reached. The runner leaves alone what it cannot open, and logs it.
func (r *Runner) CheckSecret(ctx context.Context, secret Secret) error {
	own := byLane + secret.mark + "/"
	if entries, _ := r.store.Scan(ctx, own, past(own), 1); len(entries) > 0 && secret.mark != plainMark {
		return nil
	}
	return cmp.Or(r.checkGroup(ctx, byLease, secret), r.checkWaiting(ctx, secret))
}

func (r *Runner) checkWaiting(ctx context.Context, secret Secret) error {
	for after := byLane; ; {
		entries, _ := r.store.Scan(ctx, after, past(byLane), 1)
		if len(entries) == 0 {
			return nil
		}
		mark, _, _ := strings.Cut(entries[0][len(byLane):], "/")
		if !secret.opens(mark) {
			if err := r.checkGroup(ctx, byLane+mark+"/", secret); err != nil {
				return err
			}
		}
		after = past(byLane + mark + "/")
	}
}

func (s Secret) opens(mark string) bool { return mark == plainMark || mark == s.mark }

// checkGroup passes jobs that have expired, which is the way out for a secret that is lost.
func (r *Runner) checkGroup(ctx context.Context, group string, secret Secret) error {
	for after := group; ; {
		entries, _ := r.store.Scan(ctx, after, past(group), scanSize)
		if len(entries) == 0 {
			return nil
		}
		found, _ := r.read(ctx, idsOf(entries)...)
		for _, job := range found {
			if job == nil || !r.now().Before(job.Expires) {
				continue
			}
			if mark, _, _ := strings.Cut(job.Lane, "/"); !secret.opens(mark) {
				return fmt.Errorf("secret: is missing, or is not the one with which the jobs of %s were stored: "+
					"put that one back until they have ended, are cancelled or have expired; nothing was changed", job.Vendor)
			}
		}
		after = entries[len(entries)-1]
	}
}

// seal returns the mark, a newline and the content, which is the head as JSON,
// a newline and the body. Encrypted content opens only for the same job.
func seal[T Request | Result](s Secret, id string, head *T, body []byte) []byte {
	content, _ := json.Marshal(head) // both types hold only numbers and text
	content = append(append(content, '\n'), body...)
	sealed := []byte(s.mark + "\n")
	if s.aead == nil {
		return append(sealed, content...)
	}
	return s.aead.Seal(sealed, nil, content, []byte(id))
}

func unseal[T Request | Result](s Secret, id string, sealed []byte, head *T) (body []byte, err error) {
	mark, content, _ := bytes.Cut(sealed, []byte("\n"))
	if string(mark) != plainMark {
		if string(mark) != s.mark {
			return nil, ErrWrongSecret
		}
		if content, err = s.aead.Open(nil, nil, content, []byte(id)); err != nil {
			return nil, err
		}
	}
	text, body, _ := bytes.Cut(content, []byte("\n"))
	return body, json.Unmarshal(text, head)
}
