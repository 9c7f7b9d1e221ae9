// Package connect configures the Debezium connector that publishes the outbox to Kafka, and manages it through Kafka
// Connect's REST API. "freshet migrate" and "freshet connector" are built on it; use it where your own tools deploy
// connectors.
//
// [NewConfig] returns a deployment's settings as a map. They contain no password: the worker reads it from its
// environment variable [PasswordVariable]. [Client.Apply] makes the worker validate the settings, and then creates or
// updates the connector. Each change that a [Client] makes returns once Kafka Connect reports it.
//
// A deployment with SQL projections needs [Config.AddCapture] as well.
//
// A [Status] of [Running] does not prove that events flow, because Kafka Connect also reports it while the database is
// unreachable. "freshet status" does prove it.
package connect
