package stack

import (
	"errors"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
)

// inheritedDirectory is the server's directory as the database user accesses it. PostgreSQL does not run as root, and
// another user may lack search permission on the path to a stack, such as one in /root. That user therefore owns the
// server's directory and inherits a file descriptor for it, so no permission has to be relaxed.
const inheritedDirectory = "/proc/self/fd/3"

func isRoot() bool { return os.Geteuid() == 0 }

// lookUpDatabaseAccount returns the account under which root runs PostgreSQL, or nil if this process is not root.
var lookUpDatabaseAccount = sync.OnceValues(func() (*user.User, error) {
	if !isRoot() {
		return nil, nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		if account, err := user.Lookup(name); err == nil {
			return account, nil
		}
	}
	return nil, errors.New("PostgreSQL cannot run as root; add a user for it with `useradd --system postgres`")
})

func getDatabaseCredential() (*syscall.Credential, error) {
	account, err := lookUpDatabaseAccount()
	if account == nil {
		return nil, err
	}
	uid, uidErr := strconv.ParseUint(account.Uid, 10, 32)
	gid, gidErr := strconv.ParseUint(account.Gid, 10, 32)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr)
}

// setDatabaseUser configures cmd to run as the database user and to inherit a descriptor for directory. The caller closes
// the returned file after cmd has started.
func setDatabaseUser(cmd *exec.Cmd, directory string) (*os.File, error) {
	credential, err := getDatabaseCredential()
	if err != nil {
		return nil, err
	}
	handle, err := os.Open(directory)
	if err != nil {
		return nil, err
	}
	cmd.SysProcAttr.Credential, cmd.ExtraFiles = credential, []*os.File{handle}
	cmd.Dir, cmd.Env = "/", []string{"PATH=/usr/bin:/bin", "LC_ALL=C"} // root's environment must not leak to another user
	return handle, nil
}

// getDatabaseUserPath returns the path of name in directory for a command configured by setDatabaseUser.
func getDatabaseUserPath(directory, name string) string {
	if isRoot() {
		directory = inheritedDirectory
	}
	return filepath.Join(directory, name)
}

func chownToDatabaseUser(path string) error {
	credential, err := getDatabaseCredential()
	if credential == nil {
		return err
	}
	return os.Lchown(path, int(credential.Uid), int(credential.Gid))
}

func writeDatabaseUserFile(path, text string) error {
	if err := writeFile(path, text); err != nil {
		return err
	}
	return chownToDatabaseUser(path)
}
