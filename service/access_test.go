package service

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"freshet.test/freshet/test/testissuer"
)

type claims = testissuer.Claims

func newOIDCSettings(i *testissuer.Issuer) Settings {
	return Settings{OIDCIssuer: i.URL, OIDCAudience: testissuer.Audience}
}

func (s testService) callWithToken(token, request string) string {
	s.Helper()
	return s.sendRequest(request, "Authorization", "Bearer "+token)
}

func waitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + description)
		}
	}
}

func (s testService) waitForKeys() testService {
	waitUntil(s, "the keys are fetched", func() bool { return !strings.Contains(s.sendRequest("GET /readyz"), errNoKeys.Error()) })
	return s
}

func TestEachRequestRequiresItsScope(t *testing.T) {
	i := testissuer.StartIssuer(t)
	api, monitor := startService(t, newOIDCSettings(i), nil).waitForKeys(), newOIDCSettings(i)
	monitor.Scope = Operate
	for _, c := range []struct {
		testService
		request       string
		requiredScope Scope
	}{
		{api, "GET /v1/orders", Read}, {api, "POST /v1/orders", Write}, {api, "DELETE /v1/orders/a", Write}, {api, "GET /metrics", Operate},
		{api, "POST /openapi.json", Write}, {api, "GET /openapi.json/../v1/orders", Read}, {startService(t, monitor, nil).waitForKeys(), "GET /", Operate},
	} {
		c.checkResponse(c.sendRequest(c.request), "401", "problem:no-token", "application/problem+json", fmt.Sprintf(`Www-Authenticate: Bearer realm="freshet", scope="%s"`, c.requiredScope))
		for _, scope := range []Scope{Read, Write, Operate, c.requiredScope + "r"} {
			if response := c.callWithToken(i.IssueToken(claims{"scope": "openid " + scope}), c.request); scope == c.requiredScope {
				c.checkResponse(response, "200")
			} else {
				c.checkResponse(response, "403", "problem:insufficient-scope", fmt.Sprintf(`error="insufficient_scope", scope="%s"`, c.requiredScope))
			}
		}
	}
	for _, spelling := range []claims{{"scp": Read}, {"scp": []Scope{Write, Read}}, {"scope": []Scope{Read}, "aud": []string{"other", testissuer.Audience}}} {
		api.checkResponse(api.sendRequest("GET /", "Authorization", "bearer "+i.IssueToken(spelling)), "200", "served client-1")
	}
}

func TestInvalidTokensAreRejected(t *testing.T) {
	i, other := testissuer.StartIssuer(t), testissuer.StartIssuer(t)
	s := startService(t, newOIDCSettings(i), nil).waitForKeys()
	good, weaker := strings.Split(i.IssueToken(claims{"scope": Read}), "."), strings.Split(i.IssueToken(nil), ".")
	s.checkResponse(s.callWithToken(strings.Join(good, "."), "GET /"), "200")
	for _, token := range []string{
		"", "opaque",
		i.IssueToken(claims{"scope": Read, "exp": time.Now().Unix() - 1}),
		i.IssueToken(claims{"scope": Read, "exp": 0}),
		i.IssueToken(claims{"scope": Read, "nbf": time.Now().Unix() + 600}),
		i.IssueToken(claims{"scope": Read, "aud": "billing"}),
		i.IssueToken(claims{"scope": Read, "iss": other.URL}),
		i.IssueToken(claims{"scope": 7}),
		other.IssueToken(claims{"scope": Read, "iss": i.URL}),
		good[0] + "." + good[1] + "." + weaker[2],
		base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + good[1] + ".",
	} {
		s.checkResponse(s.callWithToken(token, "GET /"), "401", "problem:invalid-token", `error="invalid_token"`)
	}
}

func TestProbesNeedNoToken(t *testing.T) {
	i := testissuer.StartIssuer(t)
	settings := newOIDCSettings(i)
	settings.CORSOrigins = []string{"https://shop.example"}
	s := startService(t, settings, nil).waitForKeys()
	for _, request := range []string{"GET /healthz", "GET /readyz", "GET /openapi.json"} {
		s.checkResponse(s.sendRequest(request, "Host", "pod.example:8080"), "200")
	}
	s.checkResponse(s.sendRequest("OPTIONS /v1/orders", "Origin", "https://shop.example", "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization"),
		"204", "Access-Control-Allow-Headers: authorization")

	s = startService(t, settings, errors.New("db.example is down")).waitForKeys()
	s.checkResponse(s.sendRequest("GET /readyz"), "503", `"not ready; a token with the scope freshet:operate is told why"`)
	s.checkResponse(s.callWithToken(i.IssueToken(claims{"scope": Operate}), "GET /readyz"), "503", "db.example is down")
}

func TestCachedKeysAreUsedDuringIssuerOutage(t *testing.T) {
	i := testissuer.StartIssuer(t)
	i.Down.Store(true)
	s, token := startService(t, newOIDCSettings(i), nil), i.IssueToken(claims{"scope": Read})
	s.checkResponse(s.sendRequest("GET /healthz"), "200")
	s.checkResponse(s.sendRequest("GET /readyz"), "503", "issuer")
	s.checkResponse(s.callWithToken(token, "GET /"), "503", "Retry-After")
	waitUntil(t, "the issuer receives a request", func() bool { return i.Requests.Load() > 0 })
	i.Down.Store(false)
	s.waitForKeys()

	i.Down.Store(true)
	s.checkResponse(s.sendRequest("GET /readyz"), "200")
	s.checkResponse(s.callWithToken(token, "GET /"), "200")
	i.ReplaceKey(t)
	token = i.IssueToken(claims{"scope": Read})
	s.checkResponse(s.callWithToken(token, "GET /"), "503", "Retry-After")
	i.Down.Store(false)
	waitUntil(t, "the new key is accepted", func() bool { return strings.HasPrefix(s.callWithToken(token, "GET /"), "200") })
}

func startKeyRefresh(t testing.TB, provider *testissuer.Issuer, lifetime time.Duration) *issuer {
	i := newIssuer(provider.URL, testissuer.Audience)
	go i.refreshKeys(t.Context(), lifetime)
	waitUntil(t, "the keys are fetched", func() bool { return i.verifier.Load() != nil })
	return i
}

func TestCachedTokenIsRejectedAfterExpiryOrKeyRotation(t *testing.T) {
	provider := testissuer.StartIssuer(t)
	requireAccepted := func(i *issuer, token string) {
		if _, err := i.verifyToken(t.Context(), token); err != nil {
			t.Fatal(err)
		}
	}
	i, expiry := startKeyRefresh(t, provider, time.Hour), time.Now().Add(3*time.Second).Truncate(time.Second)
	token := provider.IssueToken(claims{"exp": expiry.Unix()})
	requireAccepted(i, token)
	time.Sleep(time.Until(expiry.Add(time.Millisecond)))
	if _, err := i.verifyToken(t.Context(), token); err == nil {
		t.Error("an expired token was accepted")
	}

	i, token = startKeyRefresh(t, provider, 100*time.Millisecond), provider.IssueToken(nil)
	requireAccepted(i, token)
	provider.ReplaceKey(t)
	waitUntil(t, "the revoked key is rejected", func() bool {
		_, err := i.verifyToken(t.Context(), token)
		return err != nil && !errors.Is(err, errNoKeys)
	})
}

func TestInvalidSignaturesCauseRateLimitedKeyFetches(t *testing.T) {
	provider, startedAt := testissuer.StartIssuer(t), time.Now()
	i, token := startKeyRefresh(t, provider, time.Hour), testissuer.StartIssuer(t).IssueToken(nil)
	for time.Since(startedAt) < 1500*time.Millisecond {
		if _, err := i.verifyToken(t.Context(), token); err == nil {
			t.Fatal("another issuer's token was accepted")
		}
	}
	if actual, limit := provider.Requests.Load(), 5+int64(time.Since(startedAt).Seconds()); actual > limit {
		t.Errorf("the issuer had %d requests, expected at most %d", actual, limit)
	}
}

func BenchmarkAuthorizeRequest(b *testing.B) {
	provider := testissuer.StartIssuer(b)
	i, r := startKeyRefresh(b, provider, time.Hour), httptest.NewRequest(http.MethodPost, "/", nil)
	r.Header.Set("Authorization", "Bearer "+provider.IssueToken(claims{"scope": Write}))
	for name, before := range map[string]func(){"repeated": func() {}, "new": i.tokenCache.Purge} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				before()
				if _, rejection := i.authorizeRequest(r, Write); rejection != nil {
					b.Fatal(rejection)
				}
			}
		})
	}
}
