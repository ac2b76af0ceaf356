# Has Grafana load the dashboards' JSON files from this folder.
apiVersion: 1
providers:
  - name: sidecar
    folder: Sidecar
    type: file
    options:
      path: /var/lib/grafana/dashboards/sidecar
