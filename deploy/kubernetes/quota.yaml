# GKE admits a pod of this priority class only to a namespace that has a quota for it. The number is no real limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sidecar-critical-pods
spec:
  hard: { pods: 1G }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }
