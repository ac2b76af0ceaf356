//! Checks that no modules of a crate import each other, directly or through others.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::paths;

/// The crates, each with the depth down to which its modules count apart.
const CRATES: [(&str, usize); 3] = [("sidecar", 1), ("sidecar-core", 1), ("sidecar-ebpf", 2)];

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Fails if the `crate::` paths in `files` make a cycle.
pub fn check(files: &[PathBuf]) -> Result<()> {
    for (name, depth) in CRATES {
        let root = paths::workspace().join(name).join("src");
        let mut graph = Graph::new();
        for file in files.iter().filter(|file| file.extension().is_some_and(|it| it == "rs")) {
            let Ok(inside) = file.strip_prefix(&root) else { continue };
            let own = inside.with_extension("").to_string_lossy().replace('/', "::");
            let own = module(&root, own.trim_end_matches("::mod"), depth);
            let used = crate_paths(&fs::read_to_string(file)?);
            let used = used.iter().map(|path| module(&root, path, depth));
            graph.entry(own.clone()).or_default().extend(used.filter(|other| *other != own));
        }
        let cycle = in_cycles(graph);
        ensure!(cycle.is_empty(), "in {name}, these import each other: {}", cycle.join(", "));
    }
    Ok(())
}

/// The module that holds the item at `path`.
fn module(root: &Path, path: &str, depth: usize) -> String {
    let mut place = root.to_owned();
    let is_module = |name: &&str| {
        place.push(name);
        place.is_dir() || place.with_extension("rs").is_file()
    };
    path.split("::").take(depth).take_while(is_module).collect::<Vec<_>>().join("::")
}

/// What follows each `crate::` in the code, with a list in braces spelt out.
fn crate_paths(source: &str) -> Vec<String> {
    let code: Vec<_> = source.lines().filter(|line| !line.trim().starts_with("//")).collect();
    let (code, mut paths) = (code.join(" "), Vec::new());
    for rest in code.split("crate::").skip(1) {
        let end = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
        let (path, after) = rest.split_at(end.unwrap_or(rest.len()));
        let list = after.strip_prefix('{').filter(|_| path.is_empty() || path.ends_with("::"));
        let items = list.and_then(|list| list.split('}').next()).unwrap_or_default();
        paths.extend(items.split(',').map(|item| format!("{path}{}", item.trim())));
    }
    paths
}

/// The modules that are left once those at either end of a chain have been taken away.
fn in_cycles(mut graph: Graph) -> Vec<String> {
    loop {
        let is_an_end = |(module, used): &(&String, &BTreeSet<String>)| {
            !used.iter().any(|other| graph.contains_key(other))
                || !graph.values().any(|others| others.contains(*module))
        };
        match graph.iter().find(is_an_end).map(|(module, _)| module.clone()) {
            Some(end) => graph.remove(&end),
            None => return graph.into_keys().collect(),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_spelt_out_and_comments_are_passed_over() {
        let source =
            "/// See [crate::a].\nuse crate::{b,\n c};\nuse crate::d::{e, F};\ncrate::g::h();";
        assert_eq!(crate_paths(source), ["b", "c", "d::e", "d::F", "g::h"]);
    }

    #[test]
    fn only_the_modules_of_a_cycle_are_named() {
        let graph = |edges: &[(&str, &str)]| -> Graph {
            edges.iter().map(|&(from, to)| (from.into(), [to.into()].into())).collect()
        };
        assert_eq!(in_cycles(graph(&[("a", "b"), ("b", "c")])), [""; 0]);
        let ring = graph(&[("a", "b"), ("b", "c"), ("c", "d"), ("d", "b")]);
        assert_eq!(in_cycles(ring), ["b", "c", "d"]);
    }
}
