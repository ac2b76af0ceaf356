apiVersion: 1
datasources:
  - name: Sidecar Prometheus
    uid: sidecar-prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    jsonData:
      # Prometheus's scrape interval, from which Grafana works out the windows of rates.
      timeInterval: 15s
