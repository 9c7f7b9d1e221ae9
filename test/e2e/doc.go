// Package e2e tests the whole pipeline: the built services on PostgreSQL, Kafka, Connect and Debezium. Most tests
// share one stack, and each uses a unique currency and unique order ids. The files helper_*_test.go contain no tests.
package e2e
