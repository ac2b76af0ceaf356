# Add this job to a Prometheus in the cluster. Each daemon's `instance` is its node.
scrape_configs:
  - job_name: sidecar
    # The `namespace`, `pod` and `container` of a series are its sandbox's, and not the daemon's.
    honor_labels: true
    kubernetes_sd_configs:
      - role: pod
        namespaces: { names: [sidecar] }
        selectors: [{ role: pod, label: app.kubernetes.io/name=sidecar }]
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: metrics, action: keep }
      - { source_labels: [__meta_kubernetes_pod_node_name], target_label: instance }
