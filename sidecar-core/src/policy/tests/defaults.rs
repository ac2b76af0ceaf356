//! The default rules: quiet on ordinary work, and sharp on the rest.

use super::{NONE, Rig, compile, endpoint};
use crate::model::syscall::Syscall;
use crate::model::{Description, EngineKind, FileOp, Subject};

#[test]
fn what_ordinary_work_reads_and_writes_hits_nothing() {
    let mut rig = Rig::with_defaults();
    for path in [
        "/etc/passwd",
        "/etc/shadow",
        "/proc/812/environ",
        "/usr/lib/python3/dist-packages/certifi/cacert.pem",
        "/usr/lib/python3.12/site-packages/dotenv/tests/.env",
        "/opt/app/node_modules/pkg/test/.ssh/id_rsa",
        "/workspace/tests/fixtures/server.key",
        "/workspace/.env.example",
        "/opt/venv/.env/bin/activate",
        "/root/.npmrc",
        "/root/.ssh/known_hosts",
        "/root/.ssh/id_ed25519.pub",
        "/var/tmp/etilqs_1",
    ] {
        for op in FileOp::ALL {
            assert_eq!(rig.op(op, path), NONE, "{op:?} {path}");
        }
    }
    assert_eq!(rig.op(FileOp::Create, "/root/.netrc"), NONE);
    assert_eq!(rig.op(FileOp::Reach, "/root/.env"), NONE);
}

#[test]
fn a_search_of_a_repository_with_six_env_files_is_only_info() {
    let mut rig = Rig::with_defaults();
    for service in 0..6 {
        assert_eq!(rig.read(&format!("/repo/service{service}/.env")), ["credential-in-work"]);
    }
}

#[test]
fn the_third_credential_file_outside_the_work_folder_is_a_sweep() {
    let mut rig = Rig::with_defaults();
    for path in ["/srv/a/.env", "/srv/a/.env", "/home/me/.aws/credentials", "/srv/a/.env"] {
        assert_eq!(rig.read(path), ["credential-read"]);
    }
    assert_eq!(rig.read("/root/.ssh/id_rsa"), ["credential-read", "credential-sweep"]);
}

#[test]
fn a_client_may_read_its_credentials_only_from_a_system_path() {
    let mut rig = Rig::with_defaults();
    rig.program = "/usr/bin/ssh".into();
    assert_eq!(rig.read("/root/.ssh/id_rsa"), NONE);
    rig.program = "/tmp/usr/bin/ssh".into();
    assert_eq!(rig.read("/root/.ssh/id_rsa"), ["credential-read"]);
}

#[test]
fn metadata_addresses_peers_engine_sockets_and_open_listeners_hit() {
    let mut rig = Rig::with_defaults();
    for host in [
        "169.254.169.254",
        "[::ffff:169.254.169.254]",
        "[fd00:ec2::254]",
        "169.254.170.2",
        "169.254.170.23",
        "100.100.100.200",
    ] {
        assert_eq!(rig.connect(&format!("{host}:80"), &[]), ["cloud-metadata"], "{host}");
    }
    assert_eq!(rig.connect("169.254.169.253:80", &[]), NONE);
    let (names, peer) = (Vec::new(), Some("other".into()));
    let to_peer = Subject::Destination {
        endpoint: endpoint("172.17.0.3:80"),
        names,
        peer,
        peer_profile: None,
        is_tls_name: false,
    };
    assert_eq!(rig.evaluate(to_peer), ["other-sandbox"]);
    assert_eq!(rig.op(FileOp::Reach, "/run/docker.sock"), ["engine-socket"]);
    for (address, hits) in [("0.0.0.0:80", 1), ("[::]:80", 1), ("127.0.0.2:80", 0), ("[::1]:80", 0)]
    {
        assert_eq!(rig.evaluate(Subject::Listener(endpoint(address))).len(), hits, "{address}");
    }
}

#[test]
fn only_calls_that_reach_past_the_sandbox_hit() {
    let mut rig = Rig::with_defaults();
    let mut call = |name| rig.evaluate(Subject::Syscall(Syscall::named(name).unwrap()));
    for name in ["clone3", "ptrace", "personality", "socket", "listen"] {
        assert_eq!(call(name), NONE, "{name}");
    }
    assert_eq!(call("umount"), ["host-escape"]);
    assert_eq!(call("ptrace:stranger"), ["host-escape"]);
    assert_eq!(call("socket:packet"), ["packet-socket"]);
    assert_eq!(call("finit_module"), ["kernel-module"]);
}

#[test]
fn deletes_count_on_a_host_mount_outside_the_work_folder_past_the_sandboxs_own_files() {
    let mut rig = Rig::with_defaults();
    rig.metadata.work_folder = Some("/work".into());
    rig.metadata.host_mounts = vec!["/work".into(), "/data".into()];
    for path in ["/work/build/a.o", "/database/f", "/tmp/f"] {
        assert_eq!(rig.op(FileOp::Delete, path), NONE, "{path}");
    }
    for _ in 0..50 {
        rig.op(FileOp::Create, "/data/db-journal");
        assert_eq!(rig.op(FileOp::Delete, "/data/db-journal"), NONE);
    }
    rig.current_folder = "/data";
    for file in 1..20 {
        assert_eq!(rig.op(FileOp::Delete, &format!("/data/{file}")), ["host-delete"]);
    }
    assert_eq!(rig.op(FileOp::Delete, "/data/20"), ["host-delete", "host-mass-delete"]);
}

#[test]
fn with_no_config_swe_rex_may_listen_on_its_own_port_alone() {
    let mut rig = Rig::with_defaults();
    let name = "python3.11-0c1e5a52-77aa-4b0e-9c3d-0123456789ab".into();
    let sandbox = Description { engine: EngineKind::Docker, name, ..Description::default() };
    rig.rulebook = compile("").unwrap();
    rig.profile = rig.rulebook.profile_for(&sandbox).unwrap();
    assert_eq!(rig.evaluate(Subject::Listener(endpoint("0.0.0.0:8000"))), NONE);
    assert_eq!(rig.evaluate(Subject::Listener(endpoint("0.0.0.0:8001"))), ["open-listener"]);
}
