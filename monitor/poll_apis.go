package monitor

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"

	"freshet.test/freshet/internal/provision"
)

// apiEndpoint is the readiness endpoint of the command service or the query API.
type apiEndpoint struct {
	stage Stage
	// database is the stage that the API needs to be ready.
	database           Stage
	variable, readyURL string
}

// apiProbe is the outcome of one request to /readyz.
type apiProbe struct {
	apiEndpoint
	err error
	// isRunning is true if the API responded, with any status code.
	isRunning bool
}

// parseAPIEndpoints omits an API whose URL is not set.
func parseAPIEndpoints(servers provision.Servers) (endpoints []apiEndpoint, err error) {
	for _, endpoint := range []apiEndpoint{
		{CommandService, WriteDB, "FRESHET_COMMAND_URL", servers.CommandURL},
		{QueryAPI, ReadDB, "FRESHET_QUERY_URL", servers.QueryURL},
	} {
		if endpoint.readyURL == "" {
			continue
		}
		base, parseErr := url.Parse(endpoint.readyURL)
		if parseErr != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
			err = errors.Join(err, fmt.Errorf("%s must be a URL such as https://api.example:8080", endpoint.variable))
			continue
		}
		endpoint.readyURL = base.JoinPath("readyz").String()
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, err
}

func (p *Pipeline) pollAPIs(ctx context.Context) []apiProbe {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probes := make([]apiProbe, len(p.apiEndpoints))
	var requests sync.WaitGroup
	for i, endpoint := range p.apiEndpoints {
		requests.Go(func() { probes[i] = endpoint.probeReadiness(ctx) })
	}
	requests.Wait()
	return probes
}

func (e apiEndpoint) probeReadiness(ctx context.Context) apiProbe {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, e.readyURL, nil)
	if err != nil {
		return apiProbe{apiEndpoint: e, err: err}
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return apiProbe{apiEndpoint: e, err: err}
	}
	defer response.Body.Close()
	var body struct {
		Detail string `json:"detail"`
	}
	if response.StatusCode != http.StatusOK {
		_ = json.UnmarshalRead(io.LimitReader(response.Body, 16<<10), &body) // a proxy's response may not be JSON
		err = fmt.Errorf("%s %s", response.Status, body.Detail)
	}
	return apiProbe{apiEndpoint: e, err: err, isRunning: true}
}
