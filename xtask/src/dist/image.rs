//! The container image, as the archive that `docker load` reads. It needs no engine, registry or base image.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use serde_json::json;

use super::VERSION;
use super::tree::Tree;
use crate::arch::Arch;
use crate::shell::{read, run};

const SECOND: u64 = 1_000_000_000;

pub fn build(arch: Arch, binary: &Path, out: &Path, time: &str) -> Result<()> {
    let root = Tree::new()?;
    root.copy(binary, "usr/bin/sidecar")?;
    root.copy("deploy/debian/copyright", "usr/share/doc/sidecar/copyright")?;
    root.copy("LICENSE-MIT", "usr/share/doc/sidecar/LICENSE-MIT")?;
    for folder in ["run/sidecar", "tmp", "var/lib/sidecar"] {
        std::fs::create_dir(root.place(folder)?)?;
    }
    root.settle_modes()?;
    root.set_mode("tmp", 0o1777)?;
    root.set_mode("var/lib/sidecar", 0o700)?;

    let archive = Tree::new()?;
    let layer = archive.place("layer.tar")?;
    tar(&root, &layer, time)?;
    let config = json!({
        "architecture": arch.name(),
        "os": "linux",
        "created": read(Command::new("date").args(["--utc", &format!("--date=@{time}"), "+%FT%TZ"]))?,
        "config": {
            "Entrypoint": ["/usr/bin/sidecar"],
            "Cmd": ["watch"],
            "Env": ["PATH=/usr/bin"],
            "Healthcheck": {
                "Test": ["CMD", "/usr/bin/sidecar", "status", "--ready"],
                "Interval": 5 * SECOND,
                "Timeout": 5 * SECOND,
                "StartPeriod": 30 * SECOND,
            },
            "Labels": {
                "org.opencontainers.image.title": "sidecar",
                "org.opencontainers.image.version": VERSION,
                "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
            },
        },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{:.64}", read(Command::new("sha256sum").arg(layer))?)] },
    });
    archive.write("config.json", config.to_string())?;
    // The last tag still names this image once the other architecture's has been loaded too.
    let tags = [VERSION, "latest", arch.name()].map(|tag| format!("sidecar:{tag}"));
    let manifest = json!([{ "Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"] }]);
    archive.write("manifest.json", manifest.to_string())?;
    archive.settle_modes()?;
    tar(&archive, out, time)
}

fn tar(tree: &Tree, out: &Path, time: &str) -> Result<()> {
    run(Command::new("tar")
        .args([
            "--sort=name",
            "--owner=0",
            "--group=0",
            "--numeric-owner",
            &format!("--mtime=@{time}"),
        ])
        .arg("--create")
        .arg("--file")
        .arg(out)
        .arg("--directory")
        .arg(tree.root())
        .arg("."))
}
