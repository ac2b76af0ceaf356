//! A real containerd, kubelet, API server and etcd, on a private host.
//!
//! The kubelet is kept from the machine: its cgroups lie below the test's, it evicts nothing, and it finds the sysctls
//! that it insists on in files that are mounted over the real ones. With `protectKernelDefaults` it writes none.

use std::process::Command;
use std::{fs, thread};

use serde_json::{Value, json};
use sidecar_tests::*;

pub const NODE: &str = "node";
pub const IMAGE: &str = "docker.io/library/agent:latest";
pub const RESOLVER: &str = "10.97.0.10";
pub const ADDRESS: &str = "10.99.0.1";
const SYSCTLS: &str = "vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000";

pub struct Cluster {
    servers: Vec<Process>,
    pub host: PrivateHost,
}

/// As on GKE, a pod of a critical priority class is admitted only under a quota for that class.
fn gke_admission() -> Value {
    let classes = ["system-node-critical", "system-cluster-critical"];
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
    let version = "apiserver.config.k8s.io/v1";
    let quota = json!({
        "apiVersion": version,
        "kind": "ResourceQuotaConfiguration",
        "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
    });
    let plugins = json!([{"name": "ResourceQuota", "configuration": quota}]);
    json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins})
}

impl Cluster {
    /// One node, with the namespace `agents`.
    pub fn start() -> Self {
        let mut cluster = Self { servers: Vec::new(), host: PrivateHost::new() };
        cluster.prepare_host();
        cluster.start_api();
        cluster.start_containerd();
        wait_until("the API server", || {
            cluster.kubectl(&["get", "--raw", "/readyz"]).run().code == 0
        });
        cluster.start_kubelet();
        cluster.kubectl(&["create", "namespace", "agents"]).run().success();
        cluster
    }

    /// containerd's socket, which is at its usual place on the private host.
    pub fn socket(&self) -> String {
        self.host.files().join("containerd/containerd.sock")
    }

    /// Makes each of containerd's `fsync`s take 300 ms, as on a busy disk, until the result is dropped.
    pub fn slow_the_disk(&self) -> Process {
        let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap();
        let pid =
            self.servers.iter().map(Process::pid).find(|&pid| name(pid) == "containerd\n").unwrap();
        let words = format!(
            "-qq -f -b execve -o /dev/null -e trace=fsync -e inject=fsync:delay_enter=300ms -p {pid}"
        );
        let tracer = self.host.command("strace").args(words.split(' ')).start();
        wait_until("strace to attach", || {
            !fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("TracerPid:\t0")
        });
        tracer
    }

    pub fn kubectl(&self, words: &[&str]) -> Command {
        let mut kubectl = self.host.command("kubectl");
        kubectl.args(["--kubeconfig", &self.host.files().join("kubeconfig")]).args(words);
        kubectl
    }

    pub fn ctr(&self, words: &[&str]) -> Output {
        self.host.command("ctr").args(["--namespace", "k8s.io"]).args(words).run()
    }

    #[track_caller]
    pub fn create(&self, object: &Value) {
        self.try_create(object).success();
    }

    pub fn try_create(&self, object: &Value) -> Output {
        let file = self.host.files().write("object.json", object.to_string());
        self.kubectl(&["create", "--filename", &file]).run()
    }

    /// Runs the controller without which no quota admits a pod, until the result is dropped.
    pub fn count_quotas(&self) -> Process {
        let mut manager = self.host.command("kube-controller-manager");
        manager.args(["--kubeconfig", &self.host.files().join("kubeconfig")]);
        manager
            .args(["--controllers=resourcequota", "--leader-elect=false", "--secure-port=0"])
            .start()
    }

    fn serve(&mut self, program: &str, words: &str) {
        self.servers.push(self.host.command(program).args(words.split_whitespace()).start());
    }

    fn prepare_host(&self) {
        let (folder, root) = (self.host.files().join(""), self.host.cgroup(""));
        self.host.shell(&format!(
            r#"busybox ip address add {ADDRESS}/32 dev lo
            for setting in {SYSCTLS}; do
                file=$(mktemp -p /run); echo "${{setting#*=}}" > "$file"; mount --bind "$file" "/proc/sys/${{setting%=*}}"
            done
            mount --bind /dev/null /dev/kmsg
            mount -t bpf bpf /sys/fs/bpf
            mkdir {folder}containerd /run/containerd; mount --bind {folder}containerd /run/containerd
            for tree in $(awk '$3 ~ /^cgroup/ {{ print $2 }}' /proc/mounts); do mkdir -p "$tree{root}"; done"#
        ));
    }

    fn start_api(&mut self) {
        let files = self.host.files();
        let (key, tokens) =
            (files.join("accounts.key"), files.write("tokens", "token,admin,1,system:masters"));
        self.host.shell(&format!("openssl ecparam -genkey -name prime256v1 -noout -out {key}"));
        let kubeconfig = json!({
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
            "users": [{"name": "test", "user": {"token": "token"}}],
        });
        files.write("kubeconfig", kubeconfig.to_string());
        let admission = files.write("admission.json", gke_admission().to_string());
        self.serve("etcd", "--data-dir /var/lib/etcd");
        self.serve(
            "kube-apiserver",
            &format!(
                "--etcd-servers http://127.0.0.1:2379 --cert-dir /var/lib/certificates --token-auth-file {tokens} \
                 --service-account-key-file {key} --service-account-signing-key-file {key} \
                 --service-account-issuer https://cluster.test --advertise-address {ADDRESS} \
                 --service-cluster-ip-range 10.97.0.0/24 --disable-admission-plugins ServiceAccount --allow-privileged \
                 --admission-control-config-file {admission}"
            ),
        );
    }

    fn start_containerd(&mut self) {
        let files = self.host.files();
        let network = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [
            {"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.98.0.0/24", "routes": [{"dst": "10.96.0.0/14"}]}},
        ]});
        let runsc = files.write("runsc", include_str!("runsc.sh"));
        self.host.shell(&format!("chmod +x {runsc}"));
        files.write("cni/pods.conflist", network.to_string());
        let config = format!(
            "version = 2\nroot = '{}'\ndisabled_plugins = ['io.containerd.internal.v1.opt']\n\
             [plugins.'io.containerd.grpc.v1.cri']\n\
             sandbox_image = '{IMAGE}'\nrestrict_oom_score_adj = true\ndisable_apparmor = true\n\
             cni = {{ bin_dir = '/usr/lib/cni', conf_dir = '{}' }}\n\
             containerd.runtimes.runc.runtime_type = 'io.containerd.runc.v2'\n\
             containerd.runtimes.runsc = {{ runtime_type = 'io.containerd.runc.v2', options.BinaryName = '{}' }}",
            files.join("root"),
            files.join("cni"),
            runsc,
        );
        let (config, layer) = (files.write("containerd.toml", config), self.host.image_files());
        let digest = self.host.shell(&format!("sha256sum {layer}"));
        let rootfs = json!({"type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])]});
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let image = json!({"architecture": arch, "os": "linux", "rootfs": rootfs, "config": {"Cmd": ["/bin/sleep", "900"]}});
        files.write("image.json", image.to_string());
        files.write(
            "manifest.json",
            json!([{"Config": "image.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}])
                .to_string(),
        );
        let archive = files.join("image.tar");
        self.host.shell(&format!(
            "tar -cf {archive} -C {} manifest.json image.json layer.tar",
            files.join("")
        ));
        self.serve("containerd", &format!("--config {config}"));
        wait_until("containerd to take the image", || {
            self.ctr(&["images", "import", &archive]).code == 0
        });
    }

    fn start_kubelet(&mut self) {
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupRoot": self.host.cgroup("").trim_end_matches('/'),
            "cgroupDriver": "cgroupfs",
            "protectKernelDefaults": true,
            "makeIPTablesUtilChains": false,
            "oomScoreAdj": 0,
            "failSwapOn": false,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
            "localStorageCapacityIsolation": false,
            "podPidsLimit": 512,
            "resolvConf": "",
            "clusterDNS": [RESOLVER],
            "clusterDomain": "cluster.local",
            "enableServer": false,
            "authentication": {"webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
        });
        let files = self.host.files();
        let (config, kubeconfig) =
            (files.write("kubelet.json", config.to_string()), files.join("kubeconfig"));
        self.serve("kubelet", &format!("--config {config} --kubeconfig {kubeconfig} --hostname-override {NODE} --node-ip {ADDRESS}"));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!(
                "---- events\n{}",
                self.kubectl(&["get", "events", "--all-namespaces"]).run().stdout
            );
            let logs = self.host.command("sh").args(["-c", "tail /var/log/pods/*/*/*.log"]).run();
            eprintln!("---- the pods' logs\n{}", logs.stdout);
            for server in &self.servers {
                let errors = server.stderr();
                let last: Vec<_> = errors.lines().rev().take(5).collect();
                eprintln!("---- a server's last lines, newest first\n{}", last.join("\n"));
            }
        }
    }
}
