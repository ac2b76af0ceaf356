//! What the user has set up: the config, the state folder, the engine and the daemon.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sidecar_core::config::{Config, ConfigError};
use sidecar_core::model::text;
use sidecar_core::policy::Rulebook;
use tokio::sync::mpsc;

use super::Check;
use crate::api::Status;
use crate::engine::docker::Docker;
use crate::engine::{Engine, EngineEvent};
use crate::sandbox::Hierarchy;
use crate::store::Access;

const TIME_TO_LIST: Duration = Duration::from_secs(15);

pub fn config(rulebook: &Result<Rulebook, ConfigError>) -> Vec<Check> {
    match rulebook.as_ref().map(|rulebook| &rulebook.config) {
        Err(error) => vec![Check::failed("config", error)],
        Ok(config) if config.file.is_empty() => {
            vec![Check::ok("config", "none is named, so the defaults hold")]
        }
        Ok(config) => {
            let warnings = config.warnings.iter().map(|warning| Check::note("config", warning));
            [Check::ok("config", format!("{} is valid", config.file))]
                .into_iter()
                .chain(warnings)
                .chain(
                    config
                        .missing_files()
                        .into_iter()
                        .map(|missing| Check::failed("config", missing)),
                )
                .collect()
        }
    }
}

/// Writes a file that has no name to the folder or, if that is yet to be made, to the nearest one above it.
pub fn state_folder(state_dir: &Path, config: &Config) -> Check {
    const NAME: &str = "state";
    let (whole, shown) = (std::path::absolute(state_dir).unwrap_or_default(), state_dir.display());
    let folder = whole.ancestors().find(|folder| folder.exists()).unwrap_or(&whole);
    let written = tempfile::tempfile_in(folder).and_then(|mut file| {
        file.write_all(b"sidecar doctor\n")?;
        file.sync_all()?;
        Ok((rustix::fs::fstatvfs(&file)?, rustix::fs::fstatfs(&file)?, folder.metadata()?))
    });
    let (disk, kind, about) = match written {
        Ok(found) => found,
        Err(error) => {
            let fix = "run this with sudo, or choose another folder with --state-dir";
            return Check::failed(
                NAME,
                format!("cannot write to {shown}: {}; {fix}", error.kind()),
            );
        }
    };
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    let (room, most) = (text::bytes(free as f64), config.log.max_size.0);
    let (access, _) = Access::of(&config.log, state_dir, false);
    if folder == whole && about.mode() & 0o002 != 0 {
        let harm = "every user can write to";
        Check::failed(
            NAME,
            format!("{harm} {shown}, and so replace its keys and baselines; chmod o-w {shown}"),
        )
    } else if let Some((path, mode)) = access.find_exposed(state_dir) {
        let fix = "start `sidecar watch`, which closes it, or name the config that opens it with --config";
        let path = path.display();
        Check::failed(NAME, format!("{path} is open to other users, with mode {mode:04o}; {fix}"))
    } else if kind.f_type == libc::TMPFS_MAGIC {
        Check::note(
            NAME,
            format!("{shown} is in memory, so a reboot loses the log; put it on a disk"),
        )
    } else if free < most {
        let most = text::bytes(most as f64);
        Check::note(
            NAME,
            format!(
                "{shown} has {room} free, and the log may grow to {most}; free some, or lower max_size in [log]"
            ),
        )
    } else {
        let made = if folder == whole { "written" } else { "made" };
        Check::ok(NAME, format!("{shown} can be {made}, and has {room} free"))
    }
}

/// Tries each engine that the daemon would use.
pub async fn engines(
    config: &Config,
    hierarchy: Option<&Hierarchy>,
    running: Option<&Status>,
) -> Vec<Check> {
    if config.engines.is_empty() {
        return vec![engine(Engine::Docker(Docker::from_env()), config, running).await];
    }
    let named = hierarchy
        .into_iter()
        .flat_map(|hierarchy| config.engines.iter().map(|one| Engine::new(one, hierarchy)));
    let checks = named.map(async |named| match named {
        Ok(named) => engine(named, config, running).await,
        Err(error) => Check::failed("engine", error),
    });
    futures_util::future::join_all(checks).await
}

/// Follows an engine until it has listed its containers, as the daemon does.
async fn engine(engine: Engine, config: &Config, running: Option<&Status>) -> Check {
    const NAME: &str = "engine";
    let (sender, mut events) = mpsc::channel(64);
    let hear = async {
        let (mut name, mut containers) = (String::new(), Vec::new());
        loop {
            match events.recv().await {
                Some(EngineEvent::Up(about)) => name = about.name,
                Some(EngineEvent::Known(container) | EngineEvent::Introduced(container, _)) => {
                    containers.push(container.id)
                }
                Some(EngineEvent::Down { why }) => return Err(engine.own(why)),
                Some(EngineEvent::Listed) | None => return Ok((name, containers)),
                Some(_) => {}
            }
        }
    };
    let heard = tokio::select! {
        heard = hear => heard,
        _ = tokio::time::timeout(TIME_TO_LIST, engine.discovery().run(sender, Arc::new(|_| false))) => {
            Err(format!("{} did not list its containers within {}; see whether its own client gets an answer", engine.address(), text::span(TIME_TO_LIST)))
        }
    };
    let by_cgroup = |matching: &sidecar_core::config::Match| !matching.cgroups.is_empty();
    let only_cgroups = !config.profiles.is_empty()
        && config.profiles.iter().all(|profile| profile.matching.as_ref().is_some_and(by_cgroup));
    let does_without = config.engines.is_empty()
        && running.map_or(only_cgroups, |status| status.ready && status.engine.is_none());
    match (heard, engine.root()) {
        (Err(why), _) if does_without => {
            Check::note(NAME, format!("only plain cgroups can be watched: {why}"))
        }
        (Err(why), _) => Check::failed(NAME, why),
        (Ok((name, _)), Some(root)) if root.join("containers").read_dir().is_err() => {
            let root = root.display();
            Check::note(
                NAME,
                format!(
                    "{name} answers, but {root} cannot be read, so containers' resolvers are guessed and its disk is not guarded; \
                 run this as root (in a container: `-v {root}:{root}:ro`)"
                ),
            )
        }
        (Ok((name, containers)), _) => Check::ok(
            NAME,
            format!("{name} answers, and lists {}", text::sandboxes(containers.len())),
        ),
    }
}

/// Checks the health of the daemon on the state folder, or whether one could start.
pub fn daemon(state_dir: &Path, running: &anyhow::Result<Status>, config: &Config) -> Vec<Check> {
    const NAME: &str = "daemon";
    let status = match running {
        Ok(status) => status,
        Err(error) if !error.is::<crate::api::control::Absent>() => {
            return vec![Check::failed(NAME, error)];
        }
        Err(_) => {
            let (address, none) =
                (config.daemon.listen, format!("none runs on {}", state_dir.display()));
            return vec![match std::net::TcpListener::bind(address) {
                Ok(_) => Check::ok(NAME, format!("{none}, and {address} is free for one")),
                Err(error) => Check::note(
                    NAME,
                    format!(
                        "{none}, and one could not listen on {address}: {}; give it another --listen",
                        error.kind()
                    ),
                ),
            }];
        }
    };
    let mut checks: Vec<Check> = status
        .problems
        .iter()
        .map(|problem| Check::failed(NAME, format!("it is not ready: {problem}")))
        .collect();
    let (version, own) = (&status.version, env!("CARGO_PKG_VERSION"));
    if version != own {
        checks.push(Check::note(
            NAME,
            format!("it is version {version}, and this is {own}; restart it"),
        ));
    }
    if status.dry_run {
        checks.push(Check::note(
            NAME,
            "it is a dry run, and stops nothing; drop --dry-run to arm it",
        ));
    }
    if checks.is_empty() {
        checks.push(Check::ok(
            NAME,
            format!("it is ready, with {} under watch", status.sandboxes.len()),
        ));
    }
    checks.extend(status.sinks.iter().map(|sink| match sink.trouble() {
        Some(trouble) => Check::failed("sink", trouble),
        None => Check::ok("sink", format!("{} has taken {} messages", sink.name, sink.sent)),
    }));
    checks
}
