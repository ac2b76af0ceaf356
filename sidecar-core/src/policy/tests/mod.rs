//! Configs, compiled and put to the matcher that the probes run. Nothing here opens a file or a socket.

mod bounds;
mod commands;
mod defaults;
mod destruction;
mod files;
mod globs;
mod network;
mod prefixes;
mod requests;

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Evaluator, Rulebook};
use crate::config::{Config, ConfigError, Profile, Selection};
use crate::model::{
    Endpoint, Event, FileOp, FilePath, Metadata, Moment, Process, Protocol, Subject,
};

const NONE: [&str; 0] = [];

fn compile(text: &str) -> Result<Rulebook, ConfigError> {
    Rulebook::new(Config::parse(text, "test.toml")?, Selection::default())
}

fn rule(name: &str, body: &str) -> String {
    format!("[[profile.rule]]\nname = \"{name}\"\n{body}\n")
}

fn endpoint(address: &str) -> Endpoint {
    let socket: SocketAddr = address.parse().unwrap();
    Endpoint { address: socket.ip(), port: socket.port(), protocol: Protocol::Tcp, domain: None }
}

/// One sandbox under a config's last profile. Each act gives the names of the rules that act on it.
struct Rig {
    rulebook: Rulebook,
    profile: Arc<Profile>,
    evaluator: Evaluator,
    metadata: Metadata,
    now: Moment,
    program: String,
    current_folder: &'static str,
}

impl Rig {
    fn of(text: &str) -> Self {
        let rulebook = compile(text).unwrap_or_else(|error| panic!("{error}"));
        Self {
            profile: rulebook.config.profiles.last().unwrap().clone(),
            rulebook,
            evaluator: Evaluator::default(),
            metadata: Metadata::default(),
            now: Moment(1 << 40),
            program: "/usr/bin/cat".into(),
            current_folder: "/",
        }
    }

    fn with_rules(rules: &str) -> Self {
        Self::of(&format!("[[profile]]\nname = \"p\"\ndefault_rules = false\n{rules}"))
    }

    fn with_defaults() -> Self {
        Self::of("[[profile]]\nname = \"p\"")
    }

    fn evaluate(&mut self, subject: Subject) -> Vec<String> {
        let process = Some(Process { exe: self.program.clone(), ..Process::default() });
        let event = Event { process, subject };
        self.evaluator
            .evaluate(&self.rulebook, &self.profile, &self.metadata, self.now, &event)
            .map(|number| self.profile.rules[number].name.clone())
            .collect()
    }

    fn op(&mut self, op: FileOp, path: &str) -> Vec<String> {
        let inside = path.starts_with(&format!("{}/", self.current_folder));
        let current_folder = if inside { self.current_folder.len() as u16 } else { 0 };
        let file = FilePath { path: path.into(), resolved: true, shortened: false };
        self.evaluate(Subject::File { op, file, current_folder, identity: 0 })
    }

    fn read(&mut self, path: &str) -> Vec<String> {
        self.op(FileOp::Read, path)
    }

    fn connect(&mut self, address: &str, names: &[&str]) -> Vec<String> {
        let names = names.iter().map(|&name| name.into()).collect();
        self.evaluate(Subject::destination(endpoint(address), names))
    }

    fn resolve(&mut self, name: &str) -> Vec<String> {
        self.evaluate(Subject::Name(Endpoint {
            domain: Some(name.into()),
            ..endpoint("127.0.0.11:53")
        }))
    }
}
