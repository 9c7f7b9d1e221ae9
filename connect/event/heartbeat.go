package event

// HeartbeatTopic is the topic of Debezium's own heartbeats. Debezium blocks indefinitely if it is missing.
func (d Deployment) HeartbeatTopic() string { return "__debezium-heartbeat." + d.Connector() }
