//! Finds the engine's address as the `docker` command does.

use std::path::{Path, PathBuf};

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::http::is_loopback;

const DEFAULT: &str = "unix:///var/run/docker.sock";

/// `DOCKER_HOST`, else the context that `DOCKER_CONTEXT` or the client's config names, else the default socket.
pub fn find(variable: impl Fn(&str) -> Option<String>) -> Result<String, String> {
    let variable = |name| {
        variable(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    };
    if let Some(host) = variable("DOCKER_HOST") {
        return Ok(host);
    }
    let home = || Path::new(&variable("HOME").unwrap_or("/root".into())).join(".docker");
    let folder = variable("DOCKER_CONFIG").map_or_else(home, PathBuf::from);
    let context = variable("DOCKER_CONTEXT")
        .or_else(|| text_in(&folder.join("config.json"), "/currentContext"));
    let Some(context) = context.filter(|name| name != "default") else { return Ok(DEFAULT.into()) };
    let file = folder.join(format!("contexts/meta/{:x}/meta.json", Sha256::digest(&context)));
    text_in(&file, "/Endpoints/docker/Host").ok_or_else(|| {
        format!(
            "{} has no Docker context {context:?}; see `docker context ls`, or set DOCKER_HOST",
            folder.display()
        )
    })
}

fn text_in(file: &Path, pointer: &str) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let json: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
    json.pointer(pointer)?.as_str().filter(|text| !text.is_empty()).map(String::from)
}

/// An address on this host.
#[derive(Clone, Debug, PartialEq)]
pub enum Endpoint {
    Unix(String),
    /// `HOST:PORT` on loopback, without TLS.
    Tcp(String),
}

impl Endpoint {
    pub fn parse(host: &str) -> Result<Self, String> {
        if let Some(path) = host.strip_prefix("unix://") {
            return if path.is_empty() {
                Self::parse(DEFAULT)
            } else {
                Ok(Self::Unix(path.into()))
            };
        }
        let address = host.strip_prefix("tcp://").unwrap_or(host).trim_end_matches('/');
        match address.rsplit_once(':') {
            _ if is_loopback(address) => Ok(Self::Tcp(format!("{address}:2375"))),
            Some((name, port)) if is_loopback(name) && port.parse::<u16>().is_ok() => {
                Ok(Self::Tcp(address.into()))
            }
            _ => Err(format!(
                "cannot use the engine at {host:?}: only containers on this host's kernel can be watched; \
                 run sidecar beside the engine, with DOCKER_HOST=unix:///PATH naming its socket"
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_variable_beats_the_context_which_beats_the_config() {
        let folder = tempfile::tempdir().unwrap();
        let with = |set: &[(&str, &str)]| {
            let set = [set, &[("DOCKER_CONFIG", folder.path().to_str().unwrap())]].concat();
            find(|name| {
                set.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string())
            })
        };
        assert_eq!(with(&[("DOCKER_HOST", "")]).unwrap(), DEFAULT);

        for name in ["a", "b"] {
            let context = folder.path().join(format!("contexts/meta/{:x}", Sha256::digest(name)));
            std::fs::create_dir_all(&context).unwrap();
            let meta =
                serde_json::json!({"Endpoints": {"docker": {"Host": format!("unix:///{name}")}}});
            std::fs::write(context.join("meta.json"), meta.to_string()).unwrap();
        }
        std::fs::write(folder.path().join("config.json"), r#"{"currentContext": "a"}"#).unwrap();
        assert_eq!(with(&[]).unwrap(), "unix:///a");
        assert_eq!(with(&[("DOCKER_CONTEXT", "b")]).unwrap(), "unix:///b");
        assert_eq!(with(&[("DOCKER_CONTEXT", "default")]).unwrap(), DEFAULT);
        assert_eq!(
            with(&[("DOCKER_CONTEXT", "b"), ("DOCKER_HOST", "unix:///c")]).unwrap(),
            "unix:///c"
        );
        assert!(
            with(&[("DOCKER_CONTEXT", "gone")]).unwrap_err().contains("no Docker context \"gone\"")
        );
    }

    #[test]
    fn only_an_engine_on_this_host_is_used() {
        assert_eq!(Endpoint::parse("tcp://[::1]:9"), Ok(Endpoint::Tcp("[::1]:9".into())));
        assert_eq!(Endpoint::parse("tcp://localhost"), Ok(Endpoint::Tcp("localhost:2375".into())));
        for host in [
            "ssh://me@build.test",
            "tcp://192.0.2.1:2376",
            "npipe:////./pipe/docker",
            "/run/docker.sock",
        ] {
            assert!(Endpoint::parse(host).unwrap_err().contains("DOCKER_HOST=unix:///"), "{host}");
        }
    }
}
