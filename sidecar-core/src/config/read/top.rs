//! Reads the top of the file, which holds all the other tables.

use serde::Deserialize;

use super::context::{Context, Result};
use super::table::{Section, Table};
use super::{daemon, engine, profile, sink};
use crate::config::{Config, LogSettings};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Keys {
    profile: profile::List,
    log: Option<Table<LogSettings>>,
    daemon: Option<Table<daemon::Keys>>,
    sink: sink::List,
    engine: engine::List,
}

impl Section for LogSettings {
    const HEADER: &str = "[log]";
}

pub fn config(keys: Keys, context: &mut Context<'_>) -> Result<Config> {
    Ok(Config {
        log: keys.log.as_deref().cloned().unwrap_or_default(),
        daemon: keys.daemon.as_deref().map(daemon::settings).transpose()?.unwrap_or_default(),
        engines: engine::engines(&keys.engine)?,
        sinks: sink::sinks(&keys.sink, context)?,
        profiles: profile::profiles(&keys.profile, context)?,
        ..Config::default()
    })
}
