//! What `log report` and `log export` share: which sandbox, and where the result goes.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, IsTerminal, Write, stdout};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sidecar_core::model::text::printable;

use super::Common;
use super::when::Period;
use crate::output::journal::read::Subject;

#[derive(clap::Args)]
pub struct Incident {
    /// The sandbox, by name or id prefix
    #[arg(value_name = "SANDBOX", required_unless_present = "sandbox")]
    name: Option<String>,
    /// The same, as `log show` takes it
    #[arg(long, conflicts_with = "name", hide = true)]
    sandbox: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Where to write it [default: a pipe if there is one, or else a file named for the sandbox]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

impl Incident {
    pub fn subject(&self, common: &Common) -> anyhow::Result<Subject> {
        let text = self.name.as_deref().or(self.sandbox.as_deref()).unwrap_or_default();
        let subject = Subject::find(&common.state_dir, text, self.period.since, self.period.until)?;
        if subject.namesakes > 0 {
            let (count, id) = (subject.namesakes + 1, printable(&subject.sandbox.id));
            eprintln!(
                "sidecar: {count} sandboxes have had this name; this is {id}, and an id picks another"
            );
        }
        Ok(subject)
    }

    /// Runs `fill` on the output, and returns the file's path unless that was standard output.
    pub fn write(
        &self,
        subject: &Subject,
        extension: &str,
        may_pipe: bool,
        fill: impl FnOnce(&mut dyn Write) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<PathBuf>> {
        let piped = self
            .output
            .as_ref()
            .map_or(may_pipe && !stdout().is_terminal(), |path| path.as_os_str() == "-");
        if piped {
            let mut out = BufWriter::new(stdout().lock());
            fill(&mut out)?;
            out.flush()?;
            return Ok(None);
        }
        let path =
            self.output.clone().unwrap_or_else(|| unused_name(&subject.sandbox.name, extension));
        let created = create_private(&path, self.output.is_some());
        let context = || format!("cannot write {}", path.display());
        let mut out = BufWriter::new(created.with_context(context)?);
        if let Err(error) = fill(&mut out).and_then(|()| Ok(out.flush()?)) {
            // Half a bundle would read as a tampered one.
            if path.symlink_metadata().is_ok_and(|found| found.is_file()) {
                let _ = fs::remove_file(&path);
            }
            return Err(error.context(context()));
        }
        Ok(Some(path))
    }
}

/// Makes a file that only the caller may read, since it holds command lines. Under sudo, the caller is the user behind it.
fn create_private(path: &Path, may_replace: bool) -> io::Result<File> {
    match File::options().write(true).create_new(true).mode(0o600).open(path) {
        Ok(file) => {
            let id = |name| std::env::var(name).ok()?.parse().ok();
            if rustix::process::geteuid().is_root() {
                // Where that cannot be done, the file stays root's.
                let _ = fchown(&file, id("SUDO_UID"), id("SUDO_GID"));
            }
            Ok(file)
        }
        Err(error) if may_replace && error.kind() == io::ErrorKind::AlreadyExists => {
            let file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
            if path.symlink_metadata()?.is_file() {
                // Only its owner can do this, and another has chosen its mode for themselves.
                let _ = file.set_permissions(Permissions::from_mode(0o600));
            }
            Ok(file)
        }
        Err(error) => Err(error),
    }
}

/// A sandbox chooses its own name, so only plain characters of it reach the file's.
fn unused_name(sandbox: &str, extension: &str) -> PathBuf {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    let stem: String = sandbox.chars().take(64).map(plain).collect();
    let name = |number: u32| match number {
        1 => PathBuf::from(format!("incident-{stem}.{extension}")),
        _ => PathBuf::from(format!("incident-{stem}-{number}.{extension}")),
    };
    (1..1000).map(name).find(|path| path.symlink_metadata().is_err()).unwrap_or_else(|| name(1))
}
