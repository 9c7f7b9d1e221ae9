package projection_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"freshet.test/freshet/projector/projection"
	"freshet.test/freshet/test/testdb"
)

func TestConstraintsAcrossAggregatesAreRejected(t *testing.T) {
	db, caseCount := testdb.New(t), 0
	// An empty name stands for a constraint that must be accepted.
	for ddl, expectedName := range map[string]string{
		`alter table accounts add foreign key (branch) references branches`:                                        "accounts_branch_fkey",
		`alter table accounts add foreign key (note) references accounts`:                                          "accounts_note_fkey",
		`alter table accounts add foreign key (branch) references totals`:                                          "accounts_branch_fkey",
		`alter table accounts add foreign key (id, note) references tags`:                                          "accounts_id_note_fkey",
		`alter table accounts add unique (branch, note)`:                                                           "accounts_branch_note_key",
		`create unique index by_name on branches (lower(name)) include (id)`:                                       "by_name",
		`create unique index by_tag on tags (tag)`:                                                                 "by_tag",
		`alter table branches add exclude (name with =)`:                                                           "branches_name_excl",
		`alter table totals add check (balance >= 0)`:                                                              "totals_balance_check",
		`alter table totals add check (branch <> '')`:                                                              "",
		`create unique index on accounts (branch, id)`:                                                             "",
		`create unique index on tags (account, lower(tag))`:                                                        "",
		`create table names (name text primary key); alter table branches add foreign key (name) references names`: "",
	} {
		caseCount++
		p := newBank(fmt.Sprint("bank", caseCount))
		p.Schema += ddl
		_, err := openHarness(t, db, p)
		if isRejected := errors.Is(err, projection.ErrDefinition) && strings.Contains(err.Error(), expectedName); expectedName == "" && err != nil || expectedName != "" && !isRejected {
			t.Errorf("%s: expected a rejection of %q, got %v", ddl, expectedName, err)
		}
	}
}
