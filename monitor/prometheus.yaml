# Prometheus in compose.yaml. It finds the services by DNS, so it scrapes every replica of one that is scaled.
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: monitor
    dns_sd_configs: [{names: [monitor], type: A, port: 8080, refresh_interval: 5s}]
  - job_name: commandsvc
    dns_sd_configs: [{names: [commandsvc], type: A, port: 8080, refresh_interval: 5s}]
  - job_name: projector
    dns_sd_configs: [{names: [projector], type: A, port: 8080, refresh_interval: 5s}]
  - job_name: queryapi
    dns_sd_configs: [{names: [queryapi], type: A, port: 8080, refresh_interval: 5s}]
