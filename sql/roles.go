package sql

import (
	_ "embed"
	"fmt"
)

// TransferGrants moves the privileges of the freshet_* roles in one database to the deployment's own roles.
//
//go:embed transfer_grants.sql
var TransferGrants string

// UseDeploymentRoles returns script with each role freshet_PURPOSE replaced by DEPLOYMENT_PURPOSE, where that role
// exists. Roles belong to the whole server, so shared ones would reach every deployment on it. deployment must be a
// valid FRESHET_NAME.
func UseDeploymentRoles(deployment, script string) string {
	if deployment == "" || script == "" {
		return script
	}
	return fmt.Sprintf(`do $freshet_roles$
declare
    script text := $freshet_script$%s$freshet_script$;
    purpose text;
begin
    foreach purpose in array array['command', 'projector', 'query', 'monitor', 'debezium'] loop
        continue when to_regrole('%[2]s_' || purpose) is null;
        -- The connector's default user keeps its privileges if it can log in.
        if purpose = 'debezium' and script ~ 'freshet_debezium' and (select rolcanlogin from pg_roles where rolname = 'freshet_debezium') then
            execute script;
        end if;
        script := regexp_replace(script, '[[:<:]]freshet_' || purpose || '[[:>:]]', '%[2]s_' || purpose, 'g');
    end loop;
    execute script;
end $freshet_roles$;
`, script, deployment)
}
