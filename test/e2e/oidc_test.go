package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"freshet.test/freshet/service"
	"freshet.test/freshet/test/testissuer"
)

func TestServicesRequireBearerTokens(t *testing.T) {
	f, issuer := newFixture(t), testissuer.StartIssuer(t)
	startWithOIDC := func(command string) string {
		return f.startReplica(t, command, "FRESHET_OIDC_ISSUER="+issuer.URL, "FRESHET_OIDC_AUDIENCE="+testissuer.Audience).url
	}
	commands, queries, monitor := startWithOIDC("commandsvc"), startWithOIDC("queryapi"), startWithOIDC("freshet monitor")
	newAuthHeader := func(scopes ...service.Scope) []string {
		return []string{"Authorization", "Bearer " + issuer.IssueToken(testissuer.Claims{"scope": scopes})}
	}

	for _, c := range []struct {
		method, url, path string
		body              any
		requiredScope     service.Scope
	}{
		{http.MethodPost, commands, "/v1/orders", f.newOrder("a"), service.Write},
		{http.MethodGet, queries, "/v1/orders", nil, service.Read},
		{http.MethodGet, monitor, "/v1/status", nil, service.Operate},
	} {
		others := slices.DeleteFunc([]service.Scope{service.Write, service.Read, service.Operate}, func(s service.Scope) bool { return s == c.requiredScope })
		sendRequest(c.method, c.url+c.path, c.body).expectProblem(t, 401, "no-token", "Authorization")
		sendRequest(c.method, c.url+c.path, c.body, newAuthHeader(others...)...).expectProblem(t, 403, "insufficient-scope", "Authorization")
		if resp := sendRequest(c.method, c.url+c.path, c.body, newAuthHeader(c.requiredScope)...); resp.status/100 != 2 {
			t.Errorf("%s with %s: got %v", c.path, c.requiredScope, resp)
		}
		document := string(sendRequest(http.MethodGet, c.url+"/openapi.json", nil).body)
		if operations := strings.Count(document, `"operationId"`); operations == 0 || !strings.Contains(document, issuer.URL+"/.well-known/") ||
			strings.Count(document, `"security":[{"bearer":["`+string(c.requiredScope)+`"]}]`) != operations {
			t.Errorf("the OpenAPI file does not require %s for every operation: %s", c.requiredScope, document)
		}
	}

	placeAs := func(subject string) response {
		order := f.newOrder("unused")
		order.OrderID = ""
		token := issuer.IssueToken(testissuer.Claims{"scope": service.Write, "sub": subject})
		return sendRequest(http.MethodPost, commands+"/v1/orders", order, "Authorization", "Bearer "+token, "Idempotency-Key", f.formatID("key"))
	}
	alice, bob := placeAs("alice").requireReceipt(t), placeAs("bob").requireReceipt(t)
	if alice == bob || placeAs("alice").requireReceipt(t) != alice || placeAs("bob").requireReceipt(t) != bob {
		t.Errorf("two callers with one Idempotency-Key do not each keep their own receipt: %v and %v", alice, bob)
	}

	expiry := time.Now().Add(5 * time.Second).Truncate(time.Second)
	shortLivedToken := issuer.IssueToken(testissuer.Claims{"scope": service.Read, "exp": expiry.Unix()})
	stream := sendRequest(http.MethodGet, queries+formatOrderPath(f.formatID("a"))+"/watch", nil, "Authorization", "Bearer "+shortLivedToken)
	if stream.status != http.StatusOK || time.Now().Before(expiry) || strings.Contains(string(stream.body), keepAlive) {
		t.Errorf("the stream did not end with its token: %v", stream)
	}

	file := filepath.Join(t.TempDir(), "orders.jsonl")
	order, _ := json.Marshal(f.newOrder("b"))
	require.NoError(t, os.WriteFile(file, order, 0o600))
	if output, exitCode := f.runCLI(t, "load", "--url", commands, file); exitCode != 1 || !strings.Contains(output, "FRESHET_BEARER_TOKEN") {
		t.Errorf("without a token: exit code %d, %s", exitCode, output)
	}
	t.Setenv("FRESHET_BEARER_TOKEN", issuer.IssueToken(testissuer.Claims{"scope": service.Write}))
	if output := f.mustRunCLI(t, "load", "--url", commands, file); !strings.Contains(output, "1 placed") {
		t.Error(output)
	}
}
