//! The product's source as modules, for the checks on its structure. They read it as text that rustfmt has laid out.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::paths;

const CRATES: [&str; 4] = ["sidecar", "sidecar-common", "sidecar-core", "sidecar-ebpf"];
const INLINE_TESTS: &str = "\nmod tests {";

pub struct Module {
    /// The crate's name, and then the module's path in it.
    pub path: Vec<String>,
    /// Its source, without the lines that are comments.
    pub code: String,
}

impl Module {
    /// `path` is like `sidecar::api::status`.
    pub fn new(path: &str, source: &str) -> Self {
        let code: Vec<_> = source.lines().filter(|line| !line.trim().starts_with("//")).collect();
        Self { path: path.split("::").map(String::from).collect(), code: code.join("\n") }
    }
}

/// The product's modules among `files`.
pub fn modules(files: &[PathBuf]) -> Result<Vec<Module>> {
    let mut modules = Vec::new();
    for name in CRATES {
        let root = paths::workspace().join(name).join("src");
        for file in files.iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
            let Ok(inside) = file.strip_prefix(&root) else { continue };
            let path = format!("{name}/{}", inside.with_extension("").display()).replace('/', "::");
            let path = path.trim_end_matches("::mod").trim_end_matches("::lib");
            let source = fs::read_to_string(file)?;
            let (own, tests) = source.split_once(INLINE_TESTS).unwrap_or((&source, ""));
            modules.push(Module::new(path, own));
            if !tests.is_empty() {
                modules.push(Module::new(&format!("{path}::tests"), tests));
            }
        }
    }
    Ok(modules)
}

/// How many names the two paths start with alike.
pub fn shared_depth(one: &[String], other: &[String]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}

pub fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
