// Package testissuer is an OpenID Connect provider on loopback, for tests.
package testissuer

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/coreos/go-oidc/v3/oidc/oidctest"
	"github.com/stretchr/testify/require"
)

// Audience is the default aud claim of issued tokens.
const Audience = "orders"

// Claims holds the claims of a JWT.
type Claims map[string]any

// Issuer is an OpenID Connect provider with one signing key at a time.
type Issuer struct {
	URL string
	// Down makes every request return 503.
	Down atomic.Bool
	// Requests counts the received requests.
	Requests atomic.Int64
	key      atomic.Pointer[signingKey]
}

type signingKey struct {
	*rsa.PrivateKey
	id string
}

// StartIssuer starts an issuer that runs until the test ends.
func StartIssuer(t testing.TB) *Issuer {
	i := &Issuer{}
	i.ReplaceKey(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.Requests.Add(1); i.Down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		key := i.key.Load()
		provider := oidctest.Server{PublicKeys: []oidctest.PublicKey{{PublicKey: key.Public(), KeyID: key.id, Algorithm: oidc.RS256}}}
		provider.SetIssuer("http://" + r.Host)
		provider.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	i.URL = server.URL
	return i
}

// ReplaceKey generates a new signing key, and stops publishing the previous one.
func (i *Issuer) ReplaceKey(t testing.TB) {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	i.key.Store(&signingKey{private, rand.Text()})
}

// IssueToken returns a signed JWT that expires in 1 hour. claims overrides the defaults.
func (i *Issuer) IssueToken(claims Claims) string {
	all := Claims{"iss": i.URL, "aud": Audience, "sub": "client-1", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	payload, _ := json.Marshal(all)
	key := i.key.Load()
	return oidctest.SignIDToken(key.PrivateKey, key.id, oidc.RS256, string(payload))
}
