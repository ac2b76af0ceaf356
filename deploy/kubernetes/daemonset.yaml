apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sidecar
spec:
  selector:
    matchLabels: { app.kubernetes.io/name: sidecar }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sidecar }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9746" }
    spec:
      priorityClassName: system-node-critical
      tolerations: [{ operator: Exists }]
      nodeSelector: { kubernetes.io/os: linux }
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{ key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }]
      # It talks to the node's runtime, and never to the API server.
      automountServiceAccountToken: false
      # The probes speak of the node's processes.
      hostPID: true
      # It starts before the pods' network does, and its log and its sinks name the node.
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      initContainers:
        - name: baselines
          image: sidecar
          imagePullPolicy: IfNotPresent
          args: [baseline, merge, --missing, /baselines/baselines.jsonl]
          securityContext: { readOnlyRootFilesystem: true, capabilities: { drop: [ALL] } }
          volumeMounts:
            - { name: state, mountPath: /var/lib/sidecar }
            - { name: baselines, mountPath: /baselines, readOnly: true }
      containers:
        - name: sidecar
          image: sidecar
          imagePullPolicy: IfNotPresent
          args: [watch]
          env:
            - { name: SIDECAR_CONFIG, value: /etc/sidecar/sidecar.toml }
          ports:
            - { name: metrics, containerPort: 9746 }
          # Only a privileged container is left in the node's cgroup namespace.
          securityContext: { privileged: true, readOnlyRootFilesystem: true }
          resources:
            requests: { cpu: 50m, memory: 128Mi }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            initialDelaySeconds: 30
            timeoutSeconds: 10
          volumeMounts:
            - { name: config, mountPath: /etc/sidecar, readOnly: true }
            - { name: state, mountPath: /var/lib/sidecar }
            - { name: runtime, mountPath: /run/containerd, readOnly: true }
            - { name: cgroups, mountPath: /sys/fs/cgroup }
            - { name: pins, mountPath: /sys/fs/bpf }
            - { name: custody, mountPath: /run/sidecar }
      volumes:
        - { name: config, configMap: { name: sidecar-config } }
        - { name: baselines, configMap: { name: sidecar-baselines } }
        - { name: state, hostPath: { path: /var/lib/sidecar, type: DirectoryOrCreate } }
        # The folder, since containerd makes a new socket each time that it starts.
        - { name: runtime, hostPath: { path: /run/containerd, type: Directory } }
        - { name: cgroups, hostPath: { path: /sys/fs/cgroup, type: Directory } }
        - { name: pins, hostPath: { path: /sys/fs/bpf, type: Directory } }
        - { name: custody, hostPath: { path: /run/sidecar, type: DirectoryOrCreate } }
