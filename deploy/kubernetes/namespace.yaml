apiVersion: v1
kind: Namespace
metadata:
  name: sidecar
  labels: { pod-security.kubernetes.io/enforce: privileged }
