//! What the other tests take the guest to be.

use serde_json::json;

use crate::engines::SystemEngine;
use crate::machine::root;

#[test]
fn it_is_debian_13_under_systemd_with_only_cgroup_v2() {
    assert!(root("cat /etc/debian_version").success().starts_with("13."));
    assert_eq!(root("cat /proc/1/comm").success(), "systemd");
    let mounts = root("findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE");
    assert_eq!(mounts.success(), "/sys/fs/cgroup cgroup2");
    assert!(root("iptables --version").success().contains("nf_tables"));
}

#[test]
fn docker_26_has_the_systemd_driver_and_apparmor() {
    let info = SystemEngine::docker().ask("info --format json").json();
    assert!(info["ServerVersion"].as_str().unwrap().starts_with("26."), "{info}");
    assert_eq!((&info["CgroupDriver"], &info["CgroupVersion"]), (&json!("systemd"), &json!("2")));
    assert!(info["SecurityOptions"].to_string().contains("apparmor"), "{info}");
}

#[test]
fn podman_5_has_the_systemd_driver_crun_and_netavark() {
    let expected = json!({
        "cgroupManager": "systemd", "cgroupVersion": "v2", "eventLogger": "journald",
        "ociRuntime": {"name": "crun"}, "networkBackend": "netavark",
    });
    for podman in [SystemEngine::podman(), SystemEngine::rootless_podman()] {
        let info = podman.ask("info --format json").json();
        assert!(info["version"]["Version"].as_str().unwrap().starts_with("5."), "{info}");
        assert!(sidecar_tests::contains(&info["host"], &expected), "{info}");
    }
}
