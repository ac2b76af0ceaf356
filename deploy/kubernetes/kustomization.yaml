# sidecar on every node. docs/guides/kubernetes.md says how to install it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sidecar
resources: [namespace.yaml, quota.yaml, daemonset.yaml]
images:
  - { name: sidecar, newName: sidecar, newTag: latest } # your registry's copy
configMapGenerator:
  # A change to the config rolls the DaemonSet, and the probes go on enforcing meanwhile.
  - name: sidecar-config
    files: [sidecar.toml]
  # Only a node that lacks a baseline reads these, so a change to them rolls nothing.
  - name: sidecar-baselines
    files: [baselines.jsonl]
    options: { disableNameSuffixHash: true }
