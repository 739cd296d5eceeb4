package redisstore

import (
	"errors"
	"net/url"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

func init() {
	logging.Disable() // it would print each failed dial, outside Caddy's log
}

// CheckURL returns what is wrong with a URL, without repeating it: it may hold a password.
func CheckURL(text string) error {
	_, err := parseURL(text)
	return err
}

// parseURL returns a maker of clients that never send a command twice by
// themselves, and that give up when their context does.
func parseURL(text string) (func() redis.UniversalClient, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "redis" && u.Scheme != "rediss" && u.Scheme != "unix" {
		return nil, errors.New("the URL must look like redis://[user:password@]host[:port][/database], or rediss:// for TLS; percent-encode the password")
	}
	plain := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	switch query := u.Query(); {
	case query.Has("master_name"):
		o, err := redis.ParseFailoverURL(text)
		return func() redis.UniversalClient {
			o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
			return redis.NewFailoverClient(o)
		}, unreadable(err)
	case query.Has("addr"):
		o, err := redis.ParseClusterURL(text)
		return func() redis.UniversalClient {
			o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
			o.MaintNotificationsConfig = plain
			return redis.NewClusterClient(o)
		}, unreadable(err)
	default:
		o, err := redis.ParseURL(text)
		return func() redis.UniversalClient {
			o.MaxRetries, o.DialerRetries, o.ContextTimeoutEnabled, o.DisableIdentity = -1, 1, true, true
			o.MaintNotificationsConfig = plain
			return redis.NewClient(o)
		}, unreadable(err)
	}
}

// unreadable leaves out the library's words, which can quote a password that
// was not percent-encoded.
func unreadable(err error) error {
	if err == nil {
		return nil
	}
	return errors.New("the URL's database or options cannot be read: the database is a number, the options are go-redis's, and the password must be percent-encoded")
}
