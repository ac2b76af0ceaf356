//! Configs, compiled and put to the judge that the probes run. Nothing here opens a file or a socket.

mod bounds;
mod defaults;
mod files;
mod globs;
mod network;

use std::net::SocketAddr;
use std::sync::Arc;

use super::{Referee, Rulebook};
use crate::config::{Config, ConfigError, Profile, Selection};
use crate::model::{
    Deed, Endpoint, FilePath, Moment, Process, Protocol, Subject, Surroundings, Touch,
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
struct Court {
    rulebook: Rulebook,
    profile: Arc<Profile>,
    referee: Referee,
    surroundings: Surroundings,
    now: Moment,
    program: String,
    current_folder: &'static str,
}

impl Court {
    fn of(text: &str) -> Self {
        let rulebook = compile(text).unwrap_or_else(|error| panic!("{error}"));
        Self {
            profile: rulebook.config.profiles.last().unwrap().clone(),
            rulebook,
            referee: Referee::default(),
            surroundings: Surroundings::default(),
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

    fn judge(&mut self, subject: Subject) -> Vec<String> {
        let process = Some(Process { exe: self.program.clone(), ..Process::default() });
        let deed = Deed { process, subject };
        self.referee
            .judge(&self.rulebook, &self.profile, &self.surroundings, self.now, &deed)
            .map(|number| self.profile.rules[number].name.clone())
            .collect()
    }

    fn touch(&mut self, touch: Touch, path: &str) -> Vec<String> {
        let inside = path.starts_with(&format!("{}/", self.current_folder));
        let current_folder = if inside { self.current_folder.len() as u16 } else { 0 };
        let file = FilePath { path: path.into(), resolved: true, shortened: false };
        self.judge(Subject::File { touch, file, current_folder, identity: 0 })
    }

    fn read(&mut self, path: &str) -> Vec<String> {
        self.touch(Touch::Read, path)
    }

    fn connect(&mut self, address: &str, names: &[&str]) -> Vec<String> {
        let names = names.iter().map(|&name| name.into()).collect();
        self.judge(Subject::Destination { endpoint: endpoint(address), names, peer: None })
    }

    fn resolve(&mut self, name: &str) -> Vec<String> {
        self.judge(Subject::Name(Endpoint {
            domain: Some(name.into()),
            ..endpoint("127.0.0.11:53")
        }))
    }
}
