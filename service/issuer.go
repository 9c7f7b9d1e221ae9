package service

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
)

const (
	issuerTimeout = 5 * time.Second
	// A revoked key is trusted for at most twice this long.
	keysLifetime   = 5 * time.Minute
	tokenCacheSize = 20_000
)

var errNoKeys = errors.New("the OIDC issuer's keys cannot be fetched")

// issuer verifies one OpenID Connect provider's access tokens.
type issuer struct {
	url    string
	config oidc.Config
	// verifier is nil until the keys have been fetched once.
	verifier atomic.Pointer[oidc.IDTokenVerifier]
	// tokenCache skips the signature check of a repeated token, which costs about as much as a command.
	tokenCache *lru.Cache[[sha256.Size]byte, Caller]
}

func newIssuer(url, audience string) *issuer {
	tokenCache, _ := lru.New[[sha256.Size]byte, Caller](tokenCacheSize) // only a size below 1 fails
	return &issuer{url: url, tokenCache: tokenCache, config: oidc.Config{
		ClientID: audience,
		// Discovery lists the algorithms of ID tokens, and access tokens may use others.
		SupportedSigningAlgs: []string{
			oidc.RS256, oidc.RS384, oidc.RS512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.EdDSA,
		},
	}}
}

// refreshKeys fetches the keys as soon as the issuer responds, and again after each lifetime. The last keys stay in use
// during an outage.
func (i *issuer) refreshKeys(ctx context.Context, lifetime time.Duration) {
	ctx = oidc.ClientContext(ctx, &http.Client{Timeout: issuerTimeout, Transport: rateLimitedTransport{rate.NewLimiter(1, 5)}})
	for {
		delay := lifetime
		if err := i.fetchKeys(ctx); err != nil && ctx.Err() == nil {
			slog.Warn(errNoKeys.Error(), "issuer", i.url, "error", fmt.Sprintf("%.500v", err))
			delay = time.Second
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
		}
	}
}

func (i *issuer) fetchKeys(ctx context.Context) error {
	provider, err := oidc.NewProvider(ctx, i.url)
	if err != nil {
		return err
	}
	// The library fetches keys only for a token that it has no key for.
	verifier := provider.Verifier(&i.config)
	if _, err := verifier.Verify(ctx, base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"RS256"}`))+".e30.AA"); isFetchFailure(err) {
		return err
	}
	i.verifier.Store(verifier)
	i.tokenCache.Purge()
	return nil
}

// isFetchFailure matches the error text, because the library does not wrap the cause.
func isFetchFailure(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys")
}

func (i *issuer) verifyToken(ctx context.Context, raw string) (Caller, error) {
	key := sha256.Sum256([]byte(raw))
	if caller, ok := i.tokenCache.Get(key); ok && time.Now().Before(caller.Expiry) {
		return caller, nil
	}
	verifier := i.verifier.Load()
	if verifier == nil {
		return Caller{}, errNoKeys
	}
	token, err := verifier.Verify(ctx, raw)
	if isFetchFailure(err) {
		slog.WarnContext(ctx, errNoKeys.Error(), "issuer", i.url, "error", fmt.Sprintf("%.500v", err))
		return Caller{}, errNoKeys
	} else if err != nil {
		return Caller{}, err
	}
	var claims struct{ Scope, Scp scopeClaim }
	if err := token.Claims(&claims); err != nil {
		return Caller{}, errors.New("its scope or scp claim is neither a string nor a list of strings")
	}
	caller := Caller{Issuer: token.Issuer, Subject: token.Subject, Scopes: append(claims.Scope, claims.Scp...), Expiry: token.Expiry}
	if err := token.Claims(&caller.Claims); err != nil {
		return Caller{}, err
	}
	i.tokenCache.Add(key, caller)
	return caller, nil
}

// scopeClaim is a list, or one string with spaces.
type scopeClaim []Scope

func (c *scopeClaim) UnmarshalJSON(claim []byte) error {
	var text string
	if json.Unmarshal(claim, &text) != nil {
		return json.Unmarshal(claim, (*[]Scope)(c))
	}
	for scope := range strings.FieldsSeq(text) {
		*c = append(*c, Scope(scope))
	}
	return nil
}

// rateLimitedTransport limits the requests to the issuer, because each token with an invalid signature triggers a key
// fetch.
type rateLimitedTransport struct{ limiter *rate.Limiter }

func (t rateLimitedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := t.limiter.Wait(r.Context()); err != nil {
		return nil, err
	}
	return http.DefaultTransport.RoundTrip(r)
}
