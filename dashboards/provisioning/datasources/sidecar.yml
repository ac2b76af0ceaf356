# Leave this file out if Grafana has your Prometheus already.
apiVersion: 1
datasources:
  - name: Sidecar Prometheus
    uid: sidecar-prometheus
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
    jsonData:
      # Prometheus's scrape interval, from which Grafana works out the windows of rates.
      timeInterval: 15s
