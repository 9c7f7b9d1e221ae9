package stack

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"time"

	"freshet.test/freshet/internal/provision"
	"freshet.test/freshet/internal/writedb"
)

// slotMarkerFile exists while an external write database may have this stack's replication slot. Without it, a slot of
// that name is another deployment's.
const slotMarkerFile = "slot-owner"

const (
	externalConnectTimeout = 10 * time.Second
	dropSlotTimeout        = time.Minute
)

// ErrSlotNotDropped means that a stopped stack may still have its slot in an external write database.
var ErrSlotNotDropped = errors.New("the stack's replication slot was not dropped, and may retain WAL on your server")

// externalDatabase is a write database on a server that the stack does not manage.
type externalDatabase struct {
	url *url.URL
	provision.DatabaseProperties
}

// HasExternalWriteDB reports whether the stack in dir was created with [Options].WriteDB.
func HasExternalWriteDB(dir string) bool {
	var id identity
	return readJSON((&Stack{Dir: dir}).joinPath(identityFile), &id) == nil && id.WriteDB != ""
}

// selectExternalDatabase returns the database in rawURL or else the stored one, and nil if there is neither.
func (s *Stack) selectExternalDatabase(rawURL string) (*externalDatabase, error) {
	var id identity
	readErr := readJSON(s.joinPath(identityFile), &id)
	if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
		return nil, readErr
	}
	stored, err := url.Parse(id.WriteDB)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: writeDb is not a URL", s.joinPath(identityFile))
	case rawURL == "" && id.WriteDB == "":
		return nil, nil
	case rawURL == "":
		return &externalDatabase{url: stored}, nil
	}
	given, err := resolveExternalURL(rawURL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--write-db is not valid: %w", err)
	case readErr == nil && id.WriteDB == "":
		return nil, fmt.Errorf("the data in %s belongs to a stack with its own write database; omit --write-db, or use another --dir", s.Dir)
	case readErr == nil && formatLogin(stored) != formatLogin(given):
		return nil, fmt.Errorf("the data in %s belongs to the write database %s, not %s; use that one, or another --dir", s.Dir, formatLogin(stored), formatLogin(given))
	}
	return &externalDatabase{url: given}, nil
}

// checkExternalDatabase runs the preflight, and reads the properties that the read database must match.
func (l *launcher) checkExternalDatabase(ctx context.Context) (err error) {
	// A crash leaves the stack's own slot, which the preflight would take for another deployment's.
	dropErr := l.stack.dropExternalSlot(ctx)
	if l.options.Preflight != nil {
		if err := l.options.Preflight(ctx, l.stack.GetServers()); err != nil {
			return err
		}
	}
	if dropErr != nil {
		return dropErr
	}
	l.external.DatabaseProperties, err = l.stack.GetServers().ReadWriteDBProperties(ctx)
	return err
}

// checkLocalVersion rejects a read server that may lack the syntax and functions of the write server.
func (d *externalDatabase) checkLocalVersion(ctx context.Context, postgresPath string) error {
	if localVersion := readPostgresVersion(ctx, postgresPath); localVersion < d.MajorVersion {
		return fmt.Errorf("the write database runs PostgreSQL %d, and %s, which would run the read database, is version %d; "+
			"install PostgreSQL %[1]d or later, and set FRESHET_PG_BIN to its bin directory", d.MajorVersion, postgresPath, localVersion)
	}
	return nil
}

// dropExternalSlot keeps a stopped stack from retaining WAL on the user's server. It loses nothing: with a new slot, the
// connector sends the rows that are still in the outbox. It uses s.WriteDB if that is set, since it may have a new password.
func (s *Stack) dropExternalSlot(ctx context.Context) error {
	if _, err := os.Stat(s.joinPath(slotMarkerFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var id identity
	if err := readJSON(s.joinPath(identityFile), &id); err != nil {
		return err
	}
	servers := provision.Servers{WriteDB: id.WriteDB}
	if s.WriteDB != "" {
		servers.WriteDB = s.WriteDB
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dropSlotTimeout)
	defer cancel()
	connectCtx, cancelConnect := context.WithTimeout(ctx, externalConnectTimeout)
	defer cancelConnect()
	db, err := servers.ConnectWriteDB(connectCtx)
	if err == nil {
		defer db.Close(ctx)
		err = writedb.DropSlot(ctx, db, id.Name.Slot())
	}
	if err != nil {
		return fmt.Errorf("%w; repeat `freshet down`, or run there: select pg_drop_replication_slot('%s')\n%w", ErrSlotNotDropped, id.Name.Slot(), err)
	}
	return os.Remove(s.joinPath(slotMarkerFile))
}
