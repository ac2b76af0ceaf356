# sidecar, Prometheus, Alertmanager and Grafana beside an agent. docs/first-steps/install.md says how to start it.
name: sidecar

services:
  sidecar:
    image: sidecar:latest
    pull_policy: never
    command: [watch, --config, /etc/sidecar/sidecar.toml]
    restart: unless-stopped
    # The probes speak of the host's processes and cgroups.
    pid: host
    cgroup: host
    cap_drop: [ALL]
    # With no gateway, BPF and PERFMON can take the place of SYS_ADMIN, SETUID and SETGID, if the engine knows them.
    cap_add: [SYS_ADMIN, NET_ADMIN, KILL, SYS_PTRACE, DAC_OVERRIDE, SETUID, SETGID]
    # Docker's AppArmor and SELinux profiles keep a container from /sys/fs/bpf and from other containers' processes.
    security_opt: ["no-new-privileges:true", "apparmor=unconfined", "label=disable"]
    read_only: true
    tmpfs: [/tmp]
    volumes:
      - ./compose/sidecar:/etc/sidecar:ro
      - state:/var/lib/sidecar
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${DOCKER_ROOT:-/var/lib/docker}:${DOCKER_ROOT:-/var/lib/docker}:ro
      - /sys/fs/cgroup:/sys/fs/cgroup
      - /sys/fs/bpf:/sys/fs/bpf
      - /run/sidecar:/run/sidecar
    networks: [monitoring]

  # Put your agent here. It is on a network of its own, and starts once sidecar is ready.
  agent:
    image: ${AGENT_IMAGE:-busybox}
    command: [sh, -c, "while sleep 1; do ls /etc > /dev/null; done"]
    labels: { sidecar.profile: agent }
    depends_on: { sidecar: { condition: service_healthy } }
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    mem_limit: 1g
    pids_limit: 512
    stop_grace_period: 1s
    networks: [agents]

  prometheus:
    image: prom/prometheus:v2.53.4
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    restart: unless-stopped
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../dashboards/prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    networks: [monitoring]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    command: [--config.file=/etc/alertmanager/alertmanager.yml, --storage.path=/alertmanager, --cluster.listen-address=]
    restart: unless-stopped
    volumes:
      - ./compose/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro
      - alertmanager:/alertmanager
    ports: ["127.0.0.1:9093:9093"]
    networks: [monitoring]

  grafana:
    image: grafana/grafana:11.6.0
    restart: unless-stopped
    volumes:
      - ./compose/datasource.yml:/etc/grafana/provisioning/datasources/sidecar.yml:ro
      - ../dashboards/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ../dashboards:/var/lib/grafana/dashboards/sidecar:ro
      - grafana:/var/lib/grafana
    ports: ["127.0.0.1:3000:3000"]
    networks: [monitoring]

networks:
  agents:
  monitoring:

volumes:
  state:
  prometheus:
  alertmanager:
  grafana:
