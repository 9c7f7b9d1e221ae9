package readdb

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"freshet.test/freshet/internal/postgres"
)

// AuditLeaseDuration is how long after its last renewal another auditor may acquire the lease.
const AuditLeaseDuration = 3 * time.Second

// LeaseTable is a table whose single row has the current auditor and its latest findings.
type LeaseTable string

// A projector can hold its lease only while no monitor holds the other.
const (
	MonitorLease   LeaseTable = "freshet.audit"
	ProjectorLease LeaseTable = "freshet.projector_audit"
)

// isLeaseLive is an SQL condition on the lease a. A renewed_at in the future is from before the clock stepped back.
var isLeaseLive = `abs(extract(epoch from clock_timestamp() - a.renewed_at)) <= ` + strconv.Itoa(int(AuditLeaseDuration.Seconds()))

// RenewAuditLease acquires or renews lease, and reports whether auditor holds it. A new auditor starts without findings.
func RenewAuditLease(ctx context.Context, db postgres.DB, lease LeaseTable, auditor [16]byte) (isHeld bool, err error) {
	renewed, err := db.Exec(ctx, `
		insert into `+string(lease)+` as a (auditor, renewed_at)
		select $1, now() where $2 or not exists (select from freshet.audit as a where `+isLeaseLive+`)
		on conflict (singleton) do update set auditor = $1, renewed_at = now(),
			findings = case when a.auditor = $1 then a.findings end, failure = case when a.auditor = $1 then a.failure end
		where a.auditor = $1 or not `+isLeaseLive, auditor, lease == MonitorLease)
	return renewed.RowsAffected() == 1, err
}

// SaveFindings stores, as JSON, either auditor's findings or the failure of its audit. The other argument is nil.
func SaveFindings(ctx context.Context, db postgres.DB, lease LeaseTable, auditor [16]byte, findings, failure any) error {
	_, err := db.Exec(ctx, `update `+string(lease)+` set findings = $2, failure = $3, renewed_at = now() where auditor = $1`, auditor, findings, failure)
	return err
}

// ReadFindings decodes a monitor's latest findings into the pointer findings, and returns when it last renewed its lease, or nil
// if no monitor has held it.
func ReadFindings(ctx context.Context, db postgres.DB, findings any) (renewedAt *time.Time, err error) {
	err = db.QueryRow(ctx, `select renewed_at, findings from freshet.audit`).Scan(&renewedAt, findings)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return renewedAt, err
}

// Leases describes both leases. A time is nil if there never was an auditor, or if it is in the future.
type Leases struct {
	// RenewedAt is the latest auditor's last renewal. ByProjector is true if that auditor is a projector.
	RenewedAt   *time.Time
	ByProjector bool
	// MonitorRenewedAt is a monitor's last renewal.
	MonitorRenewedAt *time.Time
	// HasRowSecurity is true if row-level security is enabled on [MonitorLease], where a monitor cannot report it.
	HasRowSecurity bool
}

// ReadLeases also decodes the latest auditor's result into the pointers findings and failure.
func ReadLeases(ctx context.Context, db postgres.DB, findings, failure any) (leases Leases, err error) {
	err = db.QueryRow(ctx, `
		with leases as (
			select * from (
				select false as by_projector, renewed_at, findings, failure from freshet.audit
				union all select true, renewed_at, findings, failure from freshet.projector_audit
			) as a where renewed_at <= clock_timestamp())
		select renewed_at, coalesce(by_projector, false), (select renewed_at from leases where not by_projector), relrowsecurity,
			findings, case when findings is null then failure end
		from pg_class left join (
			select * from leases as a order by not by_projector and `+isLeaseLive+` desc, renewed_at desc limit 1
		) as latest on true
		where oid = 'freshet.audit'::regclass`,
	).Scan(&leases.RenewedAt, &leases.ByProjector, &leases.MonitorRenewedAt, &leases.HasRowSecurity, findings, failure)
	return leases, err
}
