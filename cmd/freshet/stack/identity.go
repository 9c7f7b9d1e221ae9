package stack

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"

	"freshet.test/freshet/connect/event"
)

// identity holds the values that a stack's data depends on. Only the password and the parameters in WriteDB change.
type identity struct {
	Name   event.Deployment `json:"name"`
	Secret string           `json:"secret"`
	// Format is 0 if the data was created with PostgreSQL's default search_path.
	Format int `json:"format"`
	// Empty is [Options].Empty of the first start.
	Empty bool `json:"empty,omitempty"`
	// WriteDB is the resolved URL of an external write database.
	WriteDB string `json:"writeDb,omitempty"`
}

// IsEmpty reports whether the stack's data was created with [Options].Empty.
func (s *Stack) IsEmpty() bool {
	var id identity
	return readJSON(s.joinPath(identityFile), &id) == nil && id.Empty
}

func (s *Stack) loadIdentity(name event.Deployment, isEmpty bool) (identity, error) {
	var id identity
	switch err := readJSON(s.joinPath(identityFile), &id); {
	case errors.Is(err, fs.ErrNotExist):
		id = identity{Name: name, Secret: rand.Text(), Format: 1, Empty: isEmpty}
		return id, writeJSON(s.joinPath(identityFile), id)
	case err == nil && id.Name != name:
		return id, fmt.Errorf("the data in %s belongs to FRESHET_NAME=%q, not %q; use that name, or another --dir", s.Dir, id.Name, name)
	case err == nil && isEmpty && !id.Empty:
		return id, fmt.Errorf("the data in %s belongs to a stack with Go services; omit --empty, or use another --dir", s.Dir)
	default:
		return id, err
	}
}

// derivePassword returns the password of r. One role's password reveals nothing about another's.
func (id identity) derivePassword(r role) string {
	mac := hmac.New(sha256.New, []byte(id.Secret))
	mac.Write([]byte(r))
	return hex.EncodeToString(mac.Sum(nil)[:16])
}
