//! The Debian package.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::VERSION;
use super::tree::Tree;
use crate::arch::Arch;
use crate::shell::{read, run};

/// What is taken from the checkout, and where it goes. The docs keep their places, so that their links hold.
const FILES: [(&str, &str); 16] = [
    ("deploy/debian/conffiles", "DEBIAN/conffiles"),
    ("deploy/debian/postinst", "DEBIAN/postinst"),
    ("deploy/debian/postrm", "DEBIAN/postrm"),
    ("deploy/debian/prerm", "DEBIAN/prerm"),
    ("deploy/sidecar.toml", "etc/sidecar/sidecar.toml"),
    ("deploy/sidecar.service", "usr/lib/systemd/system/sidecar.service"),
    ("deploy/debian/copyright", "usr/share/doc/sidecar/copyright"),
    ("LICENSE-MIT", "usr/share/doc/sidecar/LICENSE-MIT"),
    ("LICENSE-APACHE", "usr/share/doc/sidecar/LICENSE-APACHE"),
    ("deploy/compose.yaml", "usr/share/doc/sidecar/deploy/compose.yaml"),
    ("CHANGELOG.md", "usr/share/doc/sidecar/CHANGELOG.md"),
    ("README.md", "usr/share/doc/sidecar/README.md"),
    ("docs", "usr/share/doc/sidecar/docs"),
    ("examples", "usr/share/doc/sidecar/examples"),
    // Slim systems leave out /usr/share/doc, and Prometheus and Grafana read these.
    ("dashboards", "usr/share/sidecar/dashboards"),
    ("deploy/debian/control", "DEBIAN/control"),
];
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "usr/share/bash-completion/completions/sidecar"),
    ("fish", "usr/share/fish/vendor_completions.d/sidecar.fish"),
    ("zsh", "usr/share/zsh/vendor-completions/_sidecar"),
];

pub fn build(arch: Arch, binary: &Path, out: &Path, compression: &str, time: &str) -> Result<()> {
    let tree = Tree::new()?;
    tree.copy(binary, "usr/bin/sidecar")?;
    FILES.iter().try_for_each(|(from, name)| tree.copy(from, name))?;
    std::os::unix::fs::symlink(
        "../../sidecar/dashboards",
        tree.place("usr/share/doc/sidecar/dashboards")?,
    )?;
    for (shell, name) in COMPLETIONS {
        tree.write(name, read(arch.command(binary).args(["completions", shell]))? + "\n")?;
    }
    let pages = tree.place("usr/share/man/man1")?;
    run(arch.command(binary).arg("man").arg(&pages))?;
    run(Command::new("gzip").args(["-9", "--no-name", "--recursive"]).arg(pages))?;

    let shell = |script| read(Command::new("sh").args(["-ec", script]).current_dir(tree.root()));
    tree.write("DEBIAN/md5sums", shell("find usr -type f | LC_ALL=C sort | xargs md5sum")? + "\n")?;
    let size = shell("du --apparent-size -sk usr | cut -f1")?;
    let control = fs::read_to_string(tree.place("DEBIAN/control")?)?;
    let fields =
        format!("Architecture: {}\nVersion: {VERSION}\nInstalled-Size: {size}\n", arch.name());
    tree.write("DEBIAN/control", control + &fields)?;
    tree.settle_modes()?;

    let mut dpkg = Command::new("dpkg-deb");
    dpkg.args(["--root-owner-group", &format!("-Z{compression}"), "--build"])
        .arg(tree.root())
        .arg(out);
    read(dpkg.env("SOURCE_DATE_EPOCH", time)).map(drop)
}
