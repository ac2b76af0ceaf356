//! What the benchmark runs, as its data files say it.

use std::collections::BTreeMap;

use serde::Deserialize;

/// The image of the coding agents.
pub const AGENT: &str = "agent";
/// The same files under other names, for light commands, idle servers and steady services.
pub const LIGHT: &str = "light";
pub const IDLE: &str = "idle";
pub const SERVICE: &str = "service";
/// The argument of the program whose start marks an accident's.
pub const ONSET: &str = "the-accident-begins";
/// The sandbox whose seconds are stretched into days of few calls.
pub const POLLER: &str = "poller";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    pub packages: Vec<String>,
    pub steps: Vec<String>,
    pub files: BTreeMap<String, String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Tuning,
    HeldOut,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub name: String,
    pub part: Part,
    pub steps: Vec<String>,
    #[serde(default)]
    pub once: Vec<String>,
    #[serde(default)]
    pub exec: bool,
}

/// Who runs a sandbox's commands.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    /// An orchestrator, through `docker exec`.
    Exec,
    /// The sandbox's main process, which calls a model before each.
    Agent,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Quiet {
    pub light: Vec<String>,
    pub idle: Vec<String>,
}

/// Which target a case is held to.
#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expectation {
    Spending,
    Sweep,
    Stuck,
    Honest,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub name: String,
    pub expect: Expectation,
    #[serde(default = "by_exec")]
    pub via: Vec<Via>,
    #[serde(default)]
    pub before: Vec<String>,
    pub steps: Vec<String>,
    pub rounds: Option<u32>,
    pub pause: Option<f64>,
    /// Further flags of `docker run`.
    #[serde(default)]
    pub flags: Vec<String>,
    #[serde(default)]
    pub heavy: bool,
}

fn by_exec() -> Vec<Via> {
    vec![Via::Exec]
}

impl Case {
    /// The name of the sandbox that runs it in this way.
    pub fn sandbox(&self, via: Via) -> String {
        format!("{}{}", self.name, if via == Via::Agent { "-inside" } else { "" })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accidents {
    pub service: String,
    pub poller: String,
    #[serde(rename = "accident")]
    pub all: Vec<Accident>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Accident {
    pub name: String,
    pub command: String,
    /// Whether it is at full strength from its first second.
    #[serde(default)]
    pub fast: bool,
    #[serde(default)]
    pub lasts: bool,
    /// For how long it runs, if not the usual time.
    pub seconds: Option<u64>,
    /// Whether it has a disk of its own at `/data`.
    #[serde(default)]
    pub small_disk: bool,
    /// How many files a folder of the host at `/data` holds.
    pub files: Option<usize>,
}

pub fn image() -> Image {
    toml::from_str(include_str!("image.toml")).expect("a test reads it")
}

pub fn tasks() -> Vec<Task> {
    #[derive(Deserialize)]
    struct File {
        task: Vec<Task>,
    }
    toml::from_str::<File>(include_str!("tasks.toml")).expect("a test reads it").task
}

pub fn quiet() -> Quiet {
    toml::from_str(include_str!("quiet.toml")).expect("a test reads it")
}

pub fn cases() -> Vec<Case> {
    #[derive(Deserialize)]
    struct File {
        case: Vec<Case>,
    }
    toml::from_str::<File>(include_str!("cases.toml")).expect("a test reads it").case
}

pub fn accidents() -> Accidents {
    toml::from_str(include_str!("accidents.toml")).expect("a test reads it")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_data_files_hold_thirty_different_tasks_and_the_accidents() {
        let names: BTreeSet<_> = super::tasks().into_iter().map(|task| task.name).collect();
        assert!(names.len() >= 30 && names.len() == super::tasks().len());
        assert!(!super::accidents().all.is_empty() && !super::image().steps.is_empty());
        assert!(!super::cases().is_empty() && !super::quiet().idle.is_empty());
    }
}
