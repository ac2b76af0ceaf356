//! Where the recordings are made: a private engine with the image, a resolver and a server.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sidecar_tests::{Daemon, Engine, Plan, Process, Run};

use crate::scenario::{self, AGENT, IDLE, LIGHT, SERVICE};
use crate::server;

pub struct Stage {
    _resolver: Process,
    pub engine: Engine,
}

impl Stage {
    /// Sets it up. The image is built the first time, and kept in `folder`.
    pub fn new(folder: &Path) -> Result<Self> {
        let engine = Engine::start();
        let image = folder.join("image.tar");
        if !image.exists() {
            build_image(&engine, folder, &image)?;
        }
        let settings = ["--change", "WORKDIR /work", "--change", "ENV OPENBLAS_NUM_THREADS=1"];
        finish(engine.client().arg("import").args(settings).arg(&image).arg(AGENT))?;
        for name in [LIGHT, IDLE, SERVICE] {
            engine.docker(&["tag", AGENT, name]).success();
        }

        // On a busy machine a starved server would slow the accidents, and a starved daemon would sample late.
        // Both are started from this thread, and need little.
        finish(Command::new("renice").args(["-n", "-19", "-p", &std::process::id().to_string()]))?;
        engine.add_network("10.9.0.1/16");
        server::serve(engine.inside(|| TcpListener::bind("0.0.0.0:80"))?);
        let names = format!("--host-record=api.test,files.test,search.test,{}", Engine::GATEWAY);
        let apart = ["--host-record=model.test,10.9.0.2", "--host-record=packages.test,10.9.0.3"];
        Ok(Self { _resolver: engine.resolver(&[&names, apart[0], apart[1]]), engine })
    }

    /// A daemon that records every container into `file`, which it replaces.
    pub fn record(&self, file: &Path) -> Daemon {
        let _ = fs::remove_file(file);
        let arguments = ["--all", "--dry-run", "--record", &file.to_string_lossy()];
        Daemon::new().engine(&self.engine).args(&arguments).start()
    }

    /// A container with one core at most, besides the harness's limits on memory and tasks.
    pub fn container(&self, name: &str, image: &str) -> Plan {
        self.engine.container(name).image(image).flags(&["--cpus", "1"])
    }

    /// Sets the containers' claim on a busy machine's CPU, where 100 is that of one ordinary process. Work that is
    /// starved has lower peaks.
    pub fn weigh(&self, weight: u32) -> Result<()> {
        // The first container makes their parent cgroup.
        self.engine.container("first").flags(&["--rm"]).run(&["true"]).success();
        let parent = self.engine.cgroup_parent("containers");
        let top = parent.split('/').nth(1).context("the parent has a name")?;
        fs::write(format!("/sys/fs/cgroup/cpu/{top}/cpu.shares"), (weight * 1024 / 100).to_string())
            .or_else(|_| fs::write(format!("/sys/fs/cgroup/{top}/cpu.weight"), weight.to_string()))
            .context("setting the containers' CPU weight")
    }
}

/// Runs `command` to its end, however long that takes.
pub fn finish(command: &mut Command) -> Result<()> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} failed:\n{errors}");
    Ok(())
}

fn build_image(engine: &Engine, folder: &Path, image: &Path) -> Result<()> {
    let recipe = scenario::image();
    let debian = folder.join("debian.tar");
    if !debian.exists() {
        let partial = folder.join("partial.tar");
        let mut build = Command::new("mmdebstrap");
        build.args(["--variant=apt", &format!("--include={}", recipe.packages.join(","))]);
        build.args(
            ["man", "locale", "doc"].map(|it| format!("--dpkgopt=path-exclude=/usr/share/{it}/*")),
        );
        finish(build.arg("bookworm").arg(&partial))?;
        fs::rename(partial, &debian)?;
    }
    finish(engine.client().arg("import").arg(&debian).arg("debian"))?;
    for (name, text) in &recipe.files {
        engine.files().write(&format!("project/{name}"), text);
    }
    let project = format!("{}:/project:ro", engine.files().join("project"));
    let script = format!(
        "set -ex\ncp -rT /project /work\n{{ {}; }} || exit\n",
        recipe.steps.join("; } || exit\n{ ")
    );
    let run = ["run", "--name", "builder", "--memory", "1g", "--pids-limit", "512", "-w", "/work"];
    finish(engine.client().args(run).args(["-v", &project, "debian", "bash", "-c", &script]))?;
    finish(engine.client().args(["export", "builder", "--output"]).arg(image))?;
    engine.client().args(["rm", "builder"]).run().success();
    Ok(())
}
