//! Finds what is legal in a config, but probably not meant.

use std::sync::Arc;

use super::error::{Problem, quoted};
use super::{Patterns, Profile, RequestPattern, Rule, Target};
use crate::model::{Act, OnCritical, text};

/// Names that nearly always belong to a folder.
const FOLDERS: &str = ".aws .azure .config .docker .git .gnupg .kube .ssh bin data etc home keys lib log \
    node_modules sbin secrets tmp usr var workspace";

/// The warnings for `profiles`.
pub(super) fn warnings(profiles: &[Arc<Profile>]) -> Vec<Problem> {
    let mut found = Vec::new();
    for (place, profile) in profiles.iter().enumerate() {
        let about =
            |doubt| Problem::new(profile.line, format!("profile {:?} {doubt}", profile.name));
        found.extend(
            shadowed(profile, &profiles[..place])
                .into_iter()
                .chain(profile_doubts(profile))
                .map(about),
        );
        for rule in profile.rules.iter().filter(|rule| !rule.is_default) {
            let about = |doubt| Problem::new(rule.line, format!("rule {:?} {doubt}", rule.name));
            let doubts = rule_doubts(rule).chain(uninspected(rule, profile)).map(String::from);
            found.extend(doubts.chain(path_doubts(rule)).map(about));
        }
    }
    found
}

fn shadowed(profile: &Profile, earlier: &[Arc<Profile>]) -> Option<String> {
    // A profile without `match` can still be used by `run`.
    let narrow = profile.matching.as_ref()?;
    let wide = earlier
        .iter()
        .find(|other| other.matching.as_ref().is_some_and(|wide| wide.covers(narrow)))?;
    Some(format!(
        "never matches, since {:?} takes its sandboxes first; move it above that profile",
        wide.name
    ))
}

fn profile_doubts(profile: &Profile) -> Vec<String> {
    let mut doubts = Vec::new();
    for (key, span) in [("resume_after", profile.resume_after), ("kill_after", profile.kill_after)]
    {
        if span.is_some() && matches!(profile.on_critical, OnCritical::Kill | OnCritical::None) {
            doubts.push(format!(
                "never pauses, so {key} does nothing; remove it, or set on_critical = \"pause\""
            ));
        }
    }
    if profile.resume_after.zip(profile.kill_after).is_some_and(|(resume, kill)| kill <= resume) {
        doubts.push("kills a paused sandbox before it would resume it; make kill_after longer than resume_after".into());
    }
    let limits = &profile.limits;
    if let Some(memory) = limits.memory.filter(|&memory| memory < 1 << 20) {
        let size = text::bytes(memory as f64);
        doubts.push(format!(
            "allows only {size} of memory; a bare number is bytes, so write it like \"512MiB\""
        ));
    }
    if limits.idle.zip(limits.lifetime).is_some_and(|(idle, lifetime)| idle >= lifetime) {
        doubts.push("reaches its lifetime before its idle limit; make idle shorter".into());
    }
    doubts
}

fn rule_doubts(rule: &Rule) -> impl Iterator<Item = &'static str> {
    fn is_void<P: PartialEq>(patterns: &Patterns<P>) -> bool {
        patterns.any.iter().all(|pattern| patterns.except.contains(pattern))
    }
    let (never_hits, misses_link) = match &rule.target {
        Target::Paths(paths) => (
            is_void(paths),
            paths.any.iter().chain(&paths.except).any(|path| path.0.starts_with("/var/run/")),
        ),
        Target::Commands(commands) => (is_void(commands), false),
        Target::Syscalls(calls) => (is_void(calls), false),
        Target::Endpoints(endpoints) => (is_void(endpoints), false),
        Target::Names(names) => (is_void(names), false),
        Target::Requests(requests) => (is_void(requests), false),
    };
    let doubts = [
        (never_hits, "never hits, since except covers all that it names; narrow except"),
        (
            misses_link,
            "names a path under /var/run, which most images link to /run; write the path under /run",
        ),
        (
            rule.within.is_some() && rule.count == 1,
            "acts on the first hit, so within does nothing; add a count",
        ),
    ];
    doubts.into_iter().filter_map(|(holds, doubt)| holds.then_some(doubt))
}

fn uninspected(rule: &Rule, profile: &Profile) -> Option<&'static str> {
    let (Target::Requests(patterns), Some(gateway)) = (&rule.target, &profile.gateway) else {
        return None;
    };
    let is_seen = |pattern: &RequestPattern| pattern.endpoint.overlaps_any(&gateway.inspect);
    if !patterns.any.iter().any(is_seen) {
        Some(
            "never hits, since its hosts are not inspected; add them to inspect under [profile.gateway]",
        )
    } else if !patterns.any.iter().all(is_seen) {
        Some(
            "names a host that is not inspected, whose requests it never sees; add it to inspect under [profile.gateway]",
        )
    } else {
        None
    }
}

/// Warns of path patterns that were probably meant as a command line, or as a folder's contents.
fn path_doubts(rule: &Rule) -> Vec<String> {
    let Target::Paths(paths) = &rule.target else { return Vec::new() };
    let mut doubts = Vec::new();
    for list in [&paths.any, &paths.except] {
        let globs = || list.iter().map(|pattern| pattern.0.as_str());
        let written = |glob: &str| glob.trim_start_matches("**/").to_owned();
        let is_command =
            |glob: &&str| glob.contains(" -") || glob.starts_with("**/") && glob.contains(' ');
        if let Some(glob) = globs().filter(|_| rule.act == Act::Exec).find(is_command) {
            let program = written(glob.split(' ').next().unwrap_or_default());
            doubts.push(format!(
                "names a command line, but exec matches only a program's path; write {}, or use the key command",
                quoted(&program)
            ));
        }
        let is_bare_folder = |glob: &&str| {
            let (above, name) = glob.rsplit_once('/').unwrap_or_default();
            let is_top = above.is_empty() && !name.contains(['.', '*', '?', '[']);
            let is_folder = match rule.act {
                // A program can have any name, and be anywhere.
                Act::Exec => matches!(name, "bin" | "sbin"),
                _ => is_top || FOLDERS.split(' ').any(|folder| folder == name),
            };
            is_folder
                && !globs()
                    .any(|other| other.strip_prefix(glob).is_some_and(|rest| rest.starts_with('/')))
        };
        if let Some(folder) = globs().find(is_bare_folder).map(written) {
            doubts.push(format!(
                "names {} alone, and nothing in it; if that is a folder, write {}",
                quoted(&folder),
                quoted(&format!("{folder}/**"))
            ));
        }
    }
    doubts
}
