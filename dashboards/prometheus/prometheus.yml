# Scrapes the sidecar on this host. The SidecarDown rule relies on the job's name.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: sidecar
    static_configs:
      - targets: ["127.0.0.1:9746"]
