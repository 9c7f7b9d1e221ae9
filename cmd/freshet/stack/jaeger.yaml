# Jaeger with only the listeners that the stack needs, at the addresses that the stack assigns. Traces are kept in memory.
receivers:
  otlp:
    protocols:
      http:
        endpoint: ${env:OTLP_ADDRESS}
exporters:
  jaeger_storage_exporter:
    trace_storage: memory
extensions:
  jaeger_storage:
    backends:
      memory:
        memory:
          max_traces: 100000
  jaeger_query:
    base_path: ${env:QUERY_BASE_PATH}
    storage:
      traces: memory
    http:
      endpoint: ${env:QUERY_ADDRESS}
    grpc:
      endpoint: 127.0.0.1:0
service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
