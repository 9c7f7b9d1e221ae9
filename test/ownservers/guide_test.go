package ownservers

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/confluentinc/confluent-kafka-go/v2/kafka"
	"github.com/stretchr/testify/require"

	"freshet.test/freshet/test/testutil"
)

// deploymentGuide is the text of docs/deployment.md, whose examples use the deployment name shop.
type deploymentGuide string

func readDeploymentGuide(t *testing.T) deploymentGuide {
	text, err := os.ReadFile(testutil.ProjectRoot + "/docs/deployment.md")
	require.NoError(t, err)
	return deploymentGuide(text)
}

func (g deploymentGuide) replaceStrings(oldAndNew ...string) deploymentGuide {
	return deploymentGuide(strings.NewReplacer(oldAndNew...).Replace(string(g)))
}

// findCodeBlock returns the code block that starts with prefix.
func (g deploymentGuide) findCodeBlock(t *testing.T, prefix string) string {
	t.Helper()
	match := regexp.MustCompile("(?s)```\\w+\n(" + regexp.QuoteMeta(prefix) + ".*?)```").FindStringSubmatch(string(g))
	if match == nil {
		t.Fatalf("docs/deployment.md has no code block that starts with %q", prefix)
	}
	return match[1]
}

var aclRowPattern = regexp.MustCompile("(?m)^\\| (\\w+) \\| (topic|group) \\| `(.+)` \\| (.+) \\|$")

// parseACLs parses the guide's ACL table. mapUser maps its first column to a Kafka user.
func (g deploymentGuide) parseACLs(t *testing.T, mapUser func(string) string) (acls kafka.ACLBindings) {
	for _, row := range aclRowPattern.FindAllStringSubmatch(string(g), -1) {
		acls = append(acls, newAllowACLs(t, mapUser(row[1]), row[2], row[3], strings.Split(row[4], ", ")...)...)
	}
	return acls
}

func newAllowACLs(t *testing.T, user, resource, name string, operations ...string) (acls kafka.ACLBindings) {
	acl := kafka.ACLBinding{Principal: "User:" + user, Host: "*", PermissionType: kafka.ACLPermissionTypeAllow, ResourcePatternType: kafka.ResourcePatternTypeLiteral}
	var isPrefixed bool
	if acl.Name, isPrefixed = strings.CutSuffix(name, "*"); isPrefixed {
		acl.ResourcePatternType = kafka.ResourcePatternTypePrefixed
	}
	var err error
	acl.Type, err = kafka.ResourceTypeFromString(resource)
	require.NoError(t, err)
	for _, operation := range operations {
		acl.Operation, err = kafka.ACLOperationFromString(strings.Replace(operation, "Configs", "_Configs", 1))
		require.NoError(t, err)
		acls = append(acls, acl)
	}
	return acls
}
