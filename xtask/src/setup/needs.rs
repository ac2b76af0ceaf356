//! Everything that has to be installed, by what it is needed for. Add new needs here.

/// A Debian package.
pub struct Debian {
    /// The name that apt knows.
    pub package: &'static str,
    /// A program on `PATH` or an absolute path, whose presence makes the package unnecessary. So
    /// Docker CE, or a Go from elsewhere, is never replaced.
    pub unless: Option<&'static str>,
}

/// A program from conda-forge, which tests find on `PATH`.
pub struct Conda {
    /// The package, with its version.
    pub package: &'static str,
    /// The program that it brings.
    pub program: &'static str,
    /// The name under which tests find that program, if Debian's build of it must stay on `PATH` too.
    pub alias: Option<&'static str>,
}

const fn conda(package: &'static str, program: &'static str) -> Conda {
    Conda { package, program, alias: None }
}

const fn debian(package: &'static str, unless: &'static str) -> Debian {
    Debian { package, unless: Some(unless) }
}

const fn exactly(package: &'static str) -> Debian {
    Debian { package, unless: None }
}

/// For compiling anything.
pub const BUILD: &[Debian] = &[debian("gcc", "gcc"), debian("libc6-dev", "/usr/include/stdio.h")];

/// For bpf-linker, and for stripping the probes.
pub const LLVM: &[Debian] =
    &[exactly("llvm-22"), exactly("llvm-22-dev"), exactly("libpolly-22-dev")];

/// What Debian 12's build of those links to, and other releases may have in other versions.
pub const LLVM_LIBRARIES: &[&str] =
    &["libllvm22", "libedit2", "libbsd0", "libffi8", "libicu72", "libxml2", "libz3-4"];

/// For checking source in other languages than Rust.
pub const LINT: &[Debian] = &[
    debian("golang-go", "go"),
    exactly("golang-golang-x-mod-dev"),
    debian("shellcheck", "shellcheck"),
];

/// For tests and benchmarks on the host.
pub const TESTS: &[Debian] = &[
    debian("btrfs-progs", "mkfs.btrfs"),
    debian("bubblewrap", "bwrap"),
    exactly("busybox-static"),
    debian("chromium", "chromium"),
    debian("containernetworking-plugins", "/usr/lib/cni/ptp"),
    debian("crun", "crun"),
    debian("curl", "curl"),
    debian("dbus-user-session", "/usr/lib/systemd/user/dbus.socket"),
    debian("dnsmasq-base", "dnsmasq"),
    debian("docker.io", "dockerd"),
    debian("e2fsprogs", "mkfs.ext4"),
    debian("git", "/usr/bin/git"),
    debian("golang-go", "go"),
    exactly("golang-golang-x-mod-dev"),
    debian("iptables", "iptables"),
    debian("iputils-ping", "/bin/ping"),
    exactly("libfaketime"),
    exactly("netcat-openbsd"),
    debian("npm", "/usr/bin/npm"),
    debian("openssl", "openssl"),
    debian("podman", "podman"),
    debian("prometheus", "prometheus"),
    exactly("prometheus-alertmanager"),
    exactly("python3-boto3"),
    exactly("python3-pip"),
    debian("runsc", "runsc"),
    debian("strace", "strace"),
    debian("sudo", "sudo"),
    debian("systemd", "/lib/systemd/systemd"),
    debian("tmux", "tmux"),
    debian("uidmap", "newuidmap"),
    debian("wget", "/usr/bin/wget"),
    debian("xfsprogs", "mkfs.xfs"),
    debian("xz-utils", "xz"),
];

/// For the benchmarks alone.
pub const BENCHMARKS: &[Debian] =
    &[debian("bpftrace", "bpftrace"), debian("mmdebstrap", "mmdebstrap")];

/// For fuzzing: libFuzzer, and the C++ library that it links to.
pub const FUZZ: &[Debian] = &[debian("g++", "g++"), exactly("libclang-rt-dev")];

/// Installed after [`TESTS`], on the releases whose docker.io came without a client.
pub const DOCKER_CLIENT: &[Debian] = &[debian("docker-cli", "docker")];

/// For tests and benchmarks on the host, and not in Debian.
pub const CONDA: &[Conda] = &[
    conda("docker-compose=5.5", "docker-compose"),
    conda("etcd=3.4", "etcd"),
    conda("kubernetes-client=1.34", "kubectl"),
    // It brings the kubelet too.
    conda("kubernetes-server=1.34", "kube-apiserver"),
    // Debian builds Prometheus without its Kubernetes discovery.
    Conda { alias: Some("whole-prometheus"), ..conda("prometheus=2.34", "prometheus") },
    conda("seaweedfs=4.18", "weed"),
];

/// For making a virtual environment.
pub const PYTHON: &[Debian] = &[exactly("python3-venv")];

/// For the tests' Python scripts, and for checking them. Tests find this `python3` first on `PATH`.
pub const PYPI: &[&str] = &[
    "grafana-foundation-sdk==1769699379!11.6.0",
    "mypy==2.5.0",
    "opentelemetry-proto==1.46.2",
    "ruff==0.17.8",
    "types-protobuf==7.37.0.20261218",
    "uv==0.13.15",
    "wasmtime==51.0.0",
];

/// The pinned list of the agent frameworks that the recipes are run against. Its first lines say how to make it.
pub const FRAMEWORKS: &str = "tests/tests/frameworks/packages/requirements.txt";

/// The Python that the gateway's clients run on. From 3.13 on, it checks certificates strictly.
pub const CLIENTS_PYTHON: &str = "python=3.13";

/// The pinned list of the model providers' clients that are run through the gateway.
pub const CLIENTS: &str = "tests/tests/gateway/clients/requirements.txt";

/// What the gateway's benchmark compares it with.
pub const MITMPROXY: Conda = conda("mitmproxy=12", "mitmdump");

/// For the guests.
pub const GUESTS: &[Debian] = &[
    debian("binutils", "strip"),
    exactly("busybox-static"),
    debian("cpio", "cpio"),
    debian("e2fsprogs", "mkfs.ext4"),
    debian("xz-utils", "xz"),
];

/// For x86-64 guests.
pub const AMD64_GUESTS: &[Debian] = &[debian("qemu-system-x86", "qemu-system-x86_64")];

/// For the Debian 13 guest.
pub const DEBIAN_GUEST: &[Debian] =
    &[debian("golang-go", "go"), debian("mmdebstrap", "mmdebstrap")];

/// For arm64 guests.
pub const ARM64_GUESTS: &[Debian] = &[debian("qemu-system-arm", "qemu-system-aarch64")];

/// For building arm64's tests, whose `workload32` is a 32-bit Arm program.
pub const ARM64_TESTS: &[Debian] = &[debian("gcc-arm-linux-gnueabihf", "arm-linux-gnueabihf-gcc")];

/// For building for arm64 on x86-64, and running what was built.
pub const CROSS: &[Debian] = &[
    debian("gcc-aarch64-linux-gnu", "aarch64-linux-gnu-gcc"),
    exactly("libc6-dev-arm64-cross"),
    debian("qemu-user", "qemu-aarch64"),
];

/// For checking what is downloaded from Debian 12's archive.
pub const KEYRING: &[Debian] = &[exactly("debian-archive-keyring")];
