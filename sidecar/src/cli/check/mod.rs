//! `sidecar check`.

mod gateway;

use std::io::{self, Write};
use std::path::PathBuf;

use serde_json::json;
use sidecar_core::config::{Config, Limit, Profile, Rule, Selection};
use sidecar_core::model::text::{self, printable};
use sidecar_core::policy::Rulebook;

use super::common::warn;
use super::{Common, Exit, Usage, table};
use crate::kernel::{self, Tier};

#[derive(clap::Args)]
pub struct Args {
    /// The config file, if --config does not name it
    file: Option<PathBuf>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let file = args
        .file
        .as_ref()
        .or(common.config.as_ref())
        .ok_or_else(|| Usage("name the config to check: `sidecar check FILE`".into()))?;
    let mut out = io::stdout().lock();
    let rulebook =
        Config::load(file).and_then(|config| Rulebook::new(config, Selection::default()));
    if let (Err(error), true) = (&rulebook, common.json) {
        writeln!(
            out,
            "{}",
            json!({ "valid": false, "file": error.file, "line": error.line, "error": error.message })
        )?;
    }
    let config = rulebook?.config;
    let host = kernel::best_tier(config.daemon.tier);
    let tier = host.as_ref().ok().map(|&(tier, _)| tier);
    let missing = config.missing_files();
    let warnings: Vec<_> = config.warnings.iter().map(ToString::to_string).chain(missing).collect();
    if common.json {
        let rule = |rule: &Rule| {
            let enforcement = Tier::enforcement(tier, rule);
            json!({ "name": rule.name, "act": rule.act, "level": rule.level, "deny": rule.deny, "default": rule.is_default, "enforcement": enforcement })
        };
        let profile = |profile: &Profile| json!({ "name": profile.name, "on_critical": profile.on_critical, "snapshot": profile.snapshot.is_some(), "gateway": gateway::settings(profile), "secrets": gateway::secrets(profile), "rules": profile.rules.iter().map(rule).collect::<Vec<_>>() });
        let profiles: Vec<_> = config.profiles.iter().map(|one| profile(one)).collect();
        writeln!(
            out,
            "{}",
            json!({ "valid": true, "file": config.file, "tier": tier, "warnings": warnings, "profiles": profiles })
        )?;
    } else {
        warnings.iter().for_each(|warning| warn(warning));
        writeln!(out, "{} is valid.", printable(&config.file))?;
        config.profiles.iter().try_for_each(|profile| write_profile(&mut out, profile, tier))?;
        match &host {
            Ok((Tier::Lsm, _)) => writeln!(
                out,
                "\nThis host has the LSM tier: a denied file act or exec is refused."
            )?,
            Ok((Tier::Portable, why)) => writeln!(
                out,
                "\nThis host has the portable tier ({}): a denied file act or exec is answered by killing its process.",
                why.as_deref().unwrap_or_default()
            )?,
            Err(error) => writeln!(out, "\nThis host's tier is not known: {error}.")?,
        }
    }
    Ok(if let Err(kernel::Error::NoLsm(_)) = host { Exit::FAILED } else { Exit::DONE })
}

fn write_profile(out: &mut impl Write, profile: &Profile, tier: Option<Tier>) -> io::Result<()> {
    let (own, defaults): (Vec<_>, Vec<_>) = profile.rules.iter().partition(|rule| !rule.is_default);
    let (name, limits) = (printable(&profile.name), profile.limits);
    writeln!(
        out,
        "\nProfile {name}: on_critical = {}, {} default rules",
        profile.on_critical,
        defaults.len()
    )?;
    let written = |&limit: &Limit| {
        Some(format!("{} {}", limit.key(), limit.row().unit.write(limits.get(limit)?)))
    };
    let limits: Vec<String> = Limit::ALL.iter().filter_map(written).collect();
    writeln!(out, "Limits: {}", if limits.is_empty() { "none".into() } else { limits.join(", ") })?;
    if let Some(executor) = &profile.executor {
        writeln!(out, "Executor: {}", printable(&executor.url))?;
    }
    if let Some(snapshot) = &profile.snapshot {
        let (size, wait) = (text::bytes(snapshot.max_size as f64), text::span(snapshot.wait));
        let except = snapshot.exclude.join(", ");
        let except = if except.is_empty() { except } else { format!(", except {except}") };
        writeln!(out, "Snapshot: up to {size}{}; a start waits up to {wait}", printable(&except))?;
    }
    gateway::lines(profile).iter().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    let row = |rule: &&Rule| {
        let within =
            rule.within.map_or(String::new(), |within| format!(" within {}", text::span(within)));
        let from = if rule.count > 1 {
            format!("hit {}{within}", rule.count)
        } else {
            "the first hit".into()
        };
        let enforcement = Tier::enforcement(tier, rule)
            .map_or("refused or killed", |enforcement| enforcement.name());
        [rule.name.clone(), rule.act.to_string(), rule.level.to_string(), from, enforcement.into()]
    };
    if own.is_empty() {
        Ok(())
    } else {
        table::write(out, ["RULE", "ACT", "LEVEL", "FROM", "ON THIS HOST"], own.iter().map(row))
    }
}
