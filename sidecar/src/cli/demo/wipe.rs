//! The demo's last scene: an agent deletes its project, and the files come back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, ensure};
use sidecar_core::config::Config;
use sidecar_core::model::{Description, SandboxRef};
use sidecar_snapshot::Options;

use super::Stage;
use crate::cli::snapshots::undo;
use crate::engine::cgroup::describe;
use crate::kernel;
use crate::output::journal::read::count_changes;
use crate::sandbox::{Caps, FreshCgroup, Hierarchy};
use crate::snapshot::{Catalog, host_of};

const NAME: &str = "coder";
const FOLDERS: [&str; 3] = ["src", "tests", "docs"];
const FILES_IN_EACH: usize = 40;

/// Deletes all that the demo's project `folder` holds, as its agent.
pub fn empty(folder: &Path) -> anyhow::Result<()> {
    Ok(FOLDERS.iter().try_for_each(|name| fs::remove_dir_all(folder.join(name)))?)
}

/// The project's files, and what each holds.
fn project(folder: &Path) -> impl Iterator<Item = (PathBuf, String)> {
    let all =
        FOLDERS.into_iter().flat_map(|name| (0..FILES_IN_EACH).map(move |number| (name, number)));
    all.map(|(name, number)| {
        (folder.join(format!("{name}/{number}.txt")), format!("Work on {name}, part {number}\n"))
    })
}

impl Stage {
    pub(super) async fn wipe(
        &mut self,
        hierarchy: &Hierarchy,
        state_dir: &Path,
    ) -> anyhow::Result<()> {
        let scratch = tempfile::Builder::new().prefix("sidecar-project-").tempdir()?;
        let folder = scratch.path();
        FOLDERS.iter().try_for_each(|name| fs::create_dir(folder.join(name)))?;
        project(folder).try_for_each(|(path, text)| fs::write(path, text))?;
        let intact = || {
            project(folder)
                .filter(|(path, text)| fs::read(path).is_ok_and(|it| it == text.as_bytes()))
                .count()
        };
        let all = intact();
        self.screen.scene("6. An agent with `snapshot = true` wipes its project, and `sidecar undo coder` puts it back.")?;

        let cgroup = FreshCgroup::create(hierarchy, NAME, Caps::default())?;
        let description = Description { name: NAME.into(), ..describe(cgroup.cgroup().path()) };
        let sandbox = SandboxRef::to(&description, NAME);
        self.daemon.find_own(description, folder.into()).context("cannot watch the last agent")?;
        self.daemon.run_until(|daemon| !daemon.holds_start(&sandbox.id)).await;
        let catalog = Catalog::open(state_dir)?.context("no snapshot was taken")?;
        let snapshot = catalog.latest(&sandbox.id).context("no snapshot was taken")?;
        self.screen.line(&format!(
            "Before its first instruction, the {} files in {} are saved.",
            snapshot.files,
            folder.display()
        ))?;

        let mut command = Command::new(std::env::current_exe()?);
        command.args(["demo", "--wipe"]).arg(folder);
        kernel::enter_before_exec(&mut command, cgroup.entry_files()?);
        let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
        self.daemon.until(tokio::time::timeout(Duration::from_secs(10), child.wait())).await??;
        drop(cgroup);
        self.daemon
            .run_until(|daemon| daemon.cgroup_of(&sandbox.id).is_none() && !daemon.is_saving())
            .await;

        let plan =
            catalog.store.plan(snapshot, &host_of(&snapshot.mounts), &[], Options::default())?;
        let changes = count_changes(plan.diff().changes());
        self.screen.line(&format!(
            "It has ended, and {} files are left. `sidecar diff` finds {changes}.",
            intact()
        ))?;
        let planned = undo::planned(snapshot, &[], &plan, "the demo".into());
        self.daemon.log_undo(sandbox.clone(), planned.clone());
        let outcome = plan.apply(&undo::limits(&Config::default(), state_dir), drop);
        self.daemon.log_undo(sandbox, undo::ended(planned, &outcome));
        outcome?;
        self.news.take().iter().try_for_each(|entry| self.screen.record(entry))?;
        ensure!(intact() == all, "the undo brought back only {} of {all} files", intact());
        Ok(self
            .screen
            .line(&format!("The wipe is undone: all {all} files are back, byte for byte."))?)
    }
}
