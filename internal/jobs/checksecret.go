package jobs

import (
	"cmp"
	"context"
	"fmt"
	"strings"
)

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
