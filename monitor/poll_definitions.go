package monitor

import (
	"context"
	"slices"

	"freshet.test/freshet/internal/capture"
	"freshet.test/freshet/internal/readdb"
)

// observedDefinition is one version of a SQL projection in the write database.
type observedDefinition struct {
	capture.Version
	// sourceFingerprints has one element for each source.
	sourceFingerprints []string
}

// pollDefinitions returns the definitions by name and version.
func (p *Pipeline) pollDefinitions(ctx context.Context) (definitions []observedDefinition, _ error) {
	versions, err := capture.ListVersions(ctx, p.Write)
	if err != nil {
		return nil, err
	}
	for _, version := range versions {
		fingerprints, err := capture.ReadFingerprints(ctx, p.Write, version.Name, version.Number)
		if err != nil {
			return nil, err
		}
		definitions = append(definitions, observedDefinition{version, fingerprints})
	}
	return definitions, nil
}

// findDefinition returns the definition that g was built from, or nil.
func (s writeDBState) findDefinition(g readdb.Generation) *observedDefinition {
	if i := slices.IndexFunc(s.definitions, func(d observedDefinition) bool { return d.Name == g.Projection && d.Number == g.Version }); i >= 0 {
		return &s.definitions[i]
	}
	return nil
}

// findLatestDefinition returns nil unless projection is a SQL projection.
func (s writeDBState) findLatestDefinition(projection string) *observedDefinition {
	for i, d := range slices.Backward(s.definitions) {
		if d.Name == projection {
			return &s.definitions[i]
		}
	}
	return nil
}

// isLatestDefinition reports whether version is the one that the projectors build.
func (s writeDBState) isLatestDefinition(projection string, version int32) bool {
	latest := s.findLatestDefinition(projection)
	return latest != nil && latest.Number == version
}
