//! The root folder of the test image.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::programs::{installed, workload, workload32};
use crate::{Run, Scratch};

pub fn assemble(scratch: &Scratch) -> PathBuf {
    scratch.write("image/etc/passwd", "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:\n");
    scratch.write("image/etc/group", "root:x:0:\nnogroup:x:65534:\n");
    let root = scratch.path().join("image");
    fill(&root).expect("assembling the test image");
    root
}

fn fill(root: &Path) -> io::Result<()> {
    for folder in ["bin", "root", "tmp"] {
        fs::create_dir(root.join(folder))?;
    }
    fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;
    let bin = root.join("bin");
    fs::copy(workload(), bin.join("workload"))?;
    fs::copy(workload32(), bin.join("workload32"))?;

    let busybox = installed("busybox");
    fs::copy(&busybox, bin.join("busybox"))?;
    // With hard links, the kernel resolves `cat` to /bin/cat, as it would in a real image.
    let applets = Command::new(busybox).arg("--list").run().success();
    let mut applets = applets.lines().filter(|&applet| applet != "busybox");
    applets.try_for_each(|applet| fs::hard_link(bin.join("busybox"), bin.join(applet)))
}
