//! Cgroups' paths and patterns, and the files of `/proc` that name them. The first byte picks which.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};
use std::sync::LazyLock;

use sidecar::sandbox::mounts::{self, Membership, Mount};
use sidecar::sandbox::{Hierarchy, Pattern, container_id};

static HIERARCHY: LazyLock<Hierarchy> =
    LazyLock::new(|| Hierarchy::find().expect("patterns need a cgroup v2 tree"));

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "p/docker/ID/child",
        "p/system.slice/docker-ID.scope",
        "p/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
        "m35 24 0:30 / /my\\040cgroups ro,nosuid shared:9 - cgroup2 none rw,nsdelegate\n",
        "c3:cpu,cpuacct:/a\n1:name=systemd:/b\n0::/c:d/e\n",
        "g/agents/a\\x2db\n/agents/a\\x2db",
        "g/agents/{a,b}-[0-9]?/**/*.scope\n/agents/a-12/x/y.scope",
    ];
    seeds.map(|seed| seed.replace("ID", &"0123456789abcdef".repeat(4)).into()).into()
}

pub fn check(input: &[u8]) -> bool {
    let Some((which, bytes)) = input.split_first() else { return false };
    let text = String::from_utf8_lossy(bytes);
    match which {
        b'p' => check_path(bytes),
        b'm' => check_mounts(&text),
        b'c' => check_membership(&text),
        b'g' => text.split_once('\n').is_some_and(|(glob, path)| check_pattern(glob, path)),
        _ => false,
    }
}

fn id_in(path: &[u8]) -> Option<&str> {
    container_id(Path::new(OsStr::from_bytes(path)))
}

fn check_path(path: &[u8]) -> bool {
    let other = "f".repeat(64);
    let below = [b"/docker/", other.as_bytes(), b"/", path].concat();
    assert_eq!(id_in(&below), Some(&*other), "no child cgroup passes for another container");
    let above = [path, b"/", other.as_bytes()].concat();
    assert_eq!(id_in(&above), id_in(path).or(Some(&other)), "the outermost counts");
    let Some(id) = id_in(path) else { return false };
    assert!(id.len() == 64 && id.bytes().all(|digit| b"0123456789abcdef".contains(&digit)));
    let mut names = path.split(|&byte| byte == b'/');
    let ends_in_id =
        |name: &[u8]| name.strip_suffix(b".scope").unwrap_or(name).ends_with(id.as_bytes());
    assert!(names.any(ends_in_id));
    true
}

fn check_mounts(text: &str) -> bool {
    // Whoever mounts picks the point and the source, and the kernel escapes only these characters.
    let escape = |c: char| match c {
        ' ' | '\t' | '\n' | '\\' => format!("\\{:03o}", u32::from(c)),
        _ => c.into(),
    };
    let escaped: String = text.chars().map(escape).collect();
    let line = format!("35 24 0:30 / /{escaped} rw shared:9 - cgroup2 {escaped} rw,a={escaped}\n");
    let options = &format!("rw,a={escaped}");
    let (point, writable) = (format!("/{text}").into(), !options.split(',').any(|one| one == "ro"));
    let mount = Mount { device: 30, root: "/", point, kind: "cgroup2", writable, options };
    assert_eq!(mounts::parse(&line).collect::<Vec<_>>(), [mount]);

    mounts::parse(text).inspect(|mount| assert!(text.contains(mount.kind))).count() > 0
}

fn check_membership(text: &str) -> bool {
    // A cgroup's name may hold any character but a newline.
    let path = format!("/{}", text.replace('\n', ""));
    let member = Membership::new(format!("2:cpu,memory:/v1{path}\n1:pids:/other\n0::{path}\n"));
    assert_eq!(member.v2().map(Path::as_os_str), Some(path.as_ref()));
    assert_eq!(member.v1("memory").map(Path::as_os_str), Some(format!("/v1{path}").as_ref()));
    assert_eq!(member.v1("blkio"), None);
    assert!(member.is_within(path.as_ref()) && !member.is_within(format!("{path}x").as_ref()));

    Membership::new(text.into()).v2().is_some()
}

fn check_pattern(glob: &str, path: &str) -> bool {
    let Ok(pattern) = Pattern::new(&HIERARCHY, glob) else { return false };
    let given = Path::new(glob);
    let given = given.strip_prefix(HIERARCHY.mount_point()).unwrap_or(given);
    assert!(given.components().all(|part| part != Component::ParentDir));
    let names = given.components().filter(|part| matches!(part, Component::Normal(_)));
    let plain =
        names.fold(String::new(), |all, name| format!("{all}/{}", name.as_os_str().display()));
    assert!(!plain.is_empty(), "the root is never a sandbox");
    let matches = pattern.matches(path.as_ref());
    if !glob.contains(['*', '?', '[', '{', '}']) {
        assert!(pattern.matches(plain.as_ref()) && matches == (path == plain));
    } else if matches && !glob.contains("**") && !glob.contains('[') {
        let depth = |path: &str| path.matches('/').count();
        assert!(depth(path) <= depth(&plain), "a wildcard stays within one name");
    }
    true
}
