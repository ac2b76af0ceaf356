//! However a file is reached, the rule sees the one path that the kernel resolved.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use serde_json::json;
use sidecar_tests::*;

use crate::sandboxes;

#[test]
fn every_way_to_one_file_gives_one_path() {
    for sandbox in sandboxes("watched", "ways") {
        let (file, link) = (sandbox.file("seen/file"), sandbox.path("link"));
        symlink(&file, &link).unwrap();
        let (folder, round) = (sandbox.path("seen"), sandbox.path("seen/../seen/./file"));
        let through_proc = format!("/proc/self/root{file}");
        let ways: [&[&str]; 7] = [
            &["read", &file, "via=open"],
            &["chdir", &folder, "+", "read", "file"],
            &["read", &round],
            &["read", &file, "via=openat"],
            &["read", &file, "via=openat2"],
            &["read", &link],
            &["read", &through_proc],
        ];
        ways.iter().for_each(|steps| assert_eq!(sandbox.cgroup.run(steps).success(), "contents"));
        sandbox.cgroup.command(workload32()).args(["read", &link]).run().success();
        let alerts = sandbox.hits(8, json!({"rule": "seen"}));
        assert!(alerts.iter().all(|alert| contains(
            alert,
            &json!({"path": file, "resolved": true, "enforcement": "reported"})
        )));
        sandbox.record(json!({"kind": "open", "path": file, "process": {"exe": workload()}}));
    }
}

#[test]
fn long_and_deep_paths_under_a_watched_folder_hit_its_rule() {
    for sandbox in sandboxes("watched", "deep") {
        sandbox.file("seen/file");
        let below = |depth: &str, length: &str| {
            let steps =
                ["chdir", &sandbox.path("seen"), "+", "deep", depth, length, "+", "create", "leaf"];
            sandbox.cgroup.run(&steps).success();
        };
        below("30", "name-length=200");
        let whole = |record: &serde_json::Value| {
            record["rule"] == "seen"
                && record["path"]
                    .as_str()
                    .is_some_and(|path| path.len() > 6000 && path.ends_with("/leaf"))
        };
        let alert = sandbox.daemon.wait_for_record_where("the long path, whole", |record| {
            whole(record) && record["sandbox"]["name"] == sandbox.cgroup.name()
        });
        assert!(alert["shortened"].is_null());
    }
    for sandbox in sandboxes("plain", "deeper") {
        let file = sandbox.file("seen/file");
        sandbox.cgroup.run(&[
            "chdir",
            file.trim_end_matches("/file"),
            "+",
            "deep",
            "60",
            "name-length=250",
        ]);
        let alert = sandbox.record(json!({"rule": "seen", "shortened": true}));
        assert!(alert["path"].as_str().unwrap().starts_with(&sandbox.path("seen/")));
    }
}

#[test]
fn names_that_are_not_clean_text_stay_apart_and_stay_text() {
    for sandbox in sandboxes("watched", "names") {
        sandbox.file("seen/file");
        let names: [(&[u8], &str); 4] = [
            (b"\xff", r"\xff"),
            (b"\xfe", r"\xfe"),
            (br"\xff", r"\x5cxff"),
            (b"a\n\"\x1b[2J", "a\n\"\x1b[2J"),
        ];
        for (number, (bytes, _)) in names.iter().enumerate() {
            let (path, link) = (
                sandbox.cgroup.files().path().join("seen").join(OsStr::from_bytes(bytes)),
                sandbox.path(&number.to_string()),
            );
            std::fs::write(&path, "").and_then(|()| symlink(&path, &link)).unwrap();
            sandbox.cgroup.run(&["read", &link]).success();
        }
        for (_, shown) in names {
            sandbox
                .hits(1, json!({"rule": "seen", "path": sandbox.path(&format!("seen/{shown}"))}));
        }
        assert!(!sandbox.daemon.stderr().contains('\x1b'));
        assert!(!sandbox.daemon.run(&["log", "show"]).success().contains('\x1b'));
    }
}

#[test]
fn a_file_in_an_overlay_is_reported_once_by_the_path_that_the_sandbox_sees() {
    for sandbox in sandboxes("watched", "overlay") {
        let root = sandbox.path("layers");
        std::fs::create_dir(&root).unwrap();
        let script = format!(
            "mount -t tmpfs none {root} && cd {root} && mkdir -p lower/see upper work merged && echo old > lower/see/file && \
            mv lower/see lower/seen && mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none merged && \
            echo 0 > {}/cgroup.procs && exec {} read merged/seen/file + create merged/seen/file new",
            sandbox.cgroup.path(),
            workload().display()
        );
        std::process::Command::new("unshare").args(["-m", "sh", "-c", &script]).run().success();
        let alerts = sandbox.hits(2, json!({"rule": "seen"}));
        assert!(
            alerts.iter().all(|alert| alert["path"] == format!("{root}/merged/seen/file")),
            "{alerts:#?}"
        );
    }
}

#[test]
fn an_open_through_io_uring_is_refused_or_the_blind_spot_is_named() {
    for sandbox in sandboxes("watched", "uring") {
        let read = sandbox.cgroup.run(&["read", &sandbox.file("vault/secrets/key"), "via=uring"]);
        if sandbox.refuses {
            assert!(!read.expect_code(libc::EPERM).stdout.contains("contents"));
            sandbox.hits(1, json!({"rule": "secrets", "enforcement": "refused"}));
        } else {
            let alert = sandbox.record(json!({"rule": "io-uring-blind-spot", "level": "warning"}));
            assert!(alert["message"].as_str().unwrap().contains("io_uring"));
        }
    }
}
