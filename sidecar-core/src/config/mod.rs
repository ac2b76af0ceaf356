//! From TOML to checked types.

mod baseline;
pub mod bounds;
mod daemon;
mod engine;
mod error;
mod gateway;
mod limits;
mod lint;
mod log;
mod matching;
mod pattern;
mod profile;
mod read;
mod route;
mod rule;
mod selection;
mod sink;
mod snapshot;
pub mod units;

use std::path::Path;
use std::sync::Arc;

pub use baseline::*;
pub use daemon::*;
pub use engine::*;
pub use error::{ConfigError, Warning};
pub use gateway::*;
pub use limits::*;
pub use log::*;
pub use matching::*;
pub use pattern::command::CommandPattern;
pub use pattern::hosts::{EndpointPattern, Host, NamePattern, NamedDestination};
pub use pattern::path::PathPattern;
pub use pattern::request::RequestPattern;
pub use pattern::url_path::{Reading, UrlGlob};
pub use profile::*;
pub use route::Route;
pub use rule::*;
pub use selection::Selection;
pub use sink::*;
pub use snapshot::*;

/// A checked config. The default is what an empty file gives.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The name of the file that it came from.
    pub file: String,
    /// That file's text, as plain TOML.
    pub text: Arc<str>,
    /// The profiles, in the file's order.
    pub profiles: Vec<Arc<Profile>>,
    /// How the journal is kept.
    pub log: LogSettings,
    /// How snapshots are kept.
    pub snapshots: StoreSettings,
    /// How the daemon runs.
    pub daemon: DaemonSettings,
    /// The configured engines. If there are none, Docker is looked for as its client does.
    pub engines: Vec<EngineSettings>,
    /// Where alerts, responses and checkpoints are sent.
    pub sinks: Vec<SinkSettings>,
    /// Warnings about settings that are legal, but probably not meant.
    pub warnings: Vec<Warning>,
    built_in: selection::BuiltIn,
}

impl Config {
    /// Reads and checks the file at `path`.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let file = path.display().to_string();
        let text = read::file::text(path).map_err(|problem| problem.in_file(&file))?;
        Self::parse(&text, &file)
    }

    /// Checks `text`. Errors and warnings name it as `file_name`.
    pub fn parse(text: &str, file_name: &str) -> Result<Self, ConfigError> {
        read::config(text, file_name).map_err(|problem| problem.in_file(file_name))
    }

    /// The profile called `name`.
    pub fn profile(&self, name: &str) -> Option<&Arc<Profile>> {
        self.profiles.iter().find(|profile| profile.name == name)
    }

    /// The variables of the environment that hold its secrets.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        let executors = self.profiles.iter().flat_map(|profile| &profile.executor);
        let keys = executors.filter_map(|executor| executor.secret.variable());
        let archive = self.log.archive.iter().filter(|archive| archive.credentials_file.is_none());
        let aws = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];
        let sinks = self.sinks.iter().flat_map(SinkSettings::variables);
        let held = self.profiles.iter().flat_map(|profile| &profile.secrets);
        let held = held.filter_map(|secret| secret.source.variable());
        sinks.chain(keys).chain(held).chain(archive.flat_map(move |_| aws))
    }

    /// A warning for each file that a sink, an executor, the gateway or `gvisor_command` needs, and this host lacks.
    pub fn missing_files(&self) -> Vec<String> {
        let sinks =
            self.sinks.iter().flat_map(|sink| sink.files().map(|file| ("sink", &sink.name, file)));
        let executors = self.profiles.iter().flat_map(|profile| {
            let files = profile
                .executor
                .iter()
                .flat_map(|one| one.secret.file().into_iter().chain(&one.ca_file));
            files.map(|file| ("executor of", &profile.name, file))
        });
        let gateways = self.profiles.iter().flat_map(|profile| {
            let secrets = profile.secrets.iter().filter_map(|secret| secret.source.file());
            let roots = profile.gateway.iter().flat_map(|gateway| &gateway.upstream_ca);
            secrets.chain(roots).map(|file| ("gateway of", &profile.name, file))
        });
        let missing = sinks
            .chain(executors)
            .chain(gateways)
            .filter(|(.., file)| matches!(file.try_exists(), Ok(false)));
        let programs = self.daemon.gvisor_command.iter().filter_map(|command| command.first());
        let programs = programs.filter(|program| !is_installed(program));
        missing
            .map(|(kind, name, file)| {
                format!("the {kind} {name} needs {}, which does not exist", file.display())
            })
            .chain(
                programs.map(|program| {
                    format!("gvisor_command needs {program}, which is not installed")
                }),
            )
            .collect()
    }

    /// An error for a fault in `rule` that shows only after reading, such as patterns too intricate for the kernel.
    pub fn rule_error(&self, rule: &Rule, what: &str, fix: &str) -> ConfigError {
        ConfigError::new(&self.file, rule.line, format!("rule {:?} {what}", rule.name), fix)
    }
}

fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").filter(|_| !program.contains('/')).unwrap_or_default();
    std::env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

#[cfg(test)]
mod tests;
