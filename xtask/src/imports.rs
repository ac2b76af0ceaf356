//! Checks that no sibling modules import each other, directly or through others, at any depth.
//!
//! A module counts together with all that it contains. It may use its ancestors' own items. An item that an ancestor
//! imports from a child counts as that child's.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::sources::{Module, is_in_name, shared_depth};

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Fails if the `crate::` and `super::` paths in `modules` make a cycle.
pub fn check(modules: &[Module]) -> Result<()> {
    let owners = reexports(modules);
    let mut graph = Graph::new();
    for module in modules {
        for path in used_paths(&module.code) {
            let used = resolve(&module.path, &path);
            // Just below their last common ancestor, the two paths name siblings.
            let depth = shared_depth(&module.path, &used);
            if let (Some(from), Some(to)) = (module.path.get(..=depth), used.get(..=depth)) {
                let to = owners.get(to).map_or(to, Vec::as_slice);
                if from != to {
                    graph.entry(from.join("::")).or_default().insert(to.join("::"));
                }
            }
        }
    }
    let cycles = in_cycles(graph);
    ensure!(cycles.is_empty(), "these modules import each other:\n  {}", cycles.join("\n  "));
    Ok(())
}

/// For each item that a module imports from a child: from the item's path in that module, to the child's path.
fn reexports(modules: &[Module]) -> BTreeMap<Vec<String>, Vec<String>> {
    let mut owners = BTreeMap::new();
    for module in modules {
        let mut paths = Vec::new();
        for tree in module.code.split("use ").skip(1) {
            read_tree("", tree.trim_start_matches("self::"), &mut paths);
        }
        for path in &paths {
            let Some((first, rest)) = path.split_once("::") else { continue };
            let child = resolve(&module.path, first);
            if child.len() > module.path.len() && modules.iter().any(|other| other.path == child) {
                let item = rest.rsplit("::").next().unwrap_or(rest);
                owners.insert(resolve(&module.path, item), child);
            }
        }
    }
    owners
}

/// The whole form of `path`, as it is written in the module `from`.
fn resolve(from: &[String], path: &str) -> Vec<String> {
    let mut whole = from.to_vec();
    for name in path.split("::") {
        match name {
            "crate" => whole.truncate(1),
            "super" => whole.truncate(whole.len() - 1),
            _ => whole.push(name.into()),
        }
    }
    whole
}

/// The paths in `code` that start with `crate` or `super`, with lists in braces spelt out.
fn used_paths(code: &str) -> Vec<String> {
    let mut paths = Vec::new();
    for (index, _) in code.match_indices("crate::").chain(code.match_indices("super::")) {
        if !code[..index].ends_with(|c| is_in_name(c) || c == ':') {
            read_tree("", &code[index..], &mut paths);
        }
    }
    paths
}

/// Adds the paths of the `use` tree that `code` starts with, each after `prefix`. Returns the code after the tree.
fn read_tree<'a>(prefix: &str, code: &'a str, paths: &mut Vec<String>) -> &'a str {
    let end = code.find(|c| !is_in_name(c) && c != ':').unwrap_or(code.len());
    let (path, rest) = (format!("{prefix}{}", &code[..end]), &code[end..]);
    let Some(mut list) = rest.strip_prefix('{').filter(|_| path.ends_with("::")) else {
        paths.push(path);
        return rest;
    };
    loop {
        list = list.trim_start_matches(|c: char| c.is_whitespace() || c == ',');
        if list.is_empty() || list.starts_with('}') {
            return list.get(1..).unwrap_or_default();
        }
        // An item may go on with `*` or `as name`.
        list = read_tree(&path, list, paths).trim_start_matches(|c| c != ',' && c != '}');
    }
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
        let paths = ["b", "c", "d::e", "d::F", "g::h"].map(|path| format!("crate::{path}"));
        assert_eq!(used_paths(&Module::new("c", source).code), paths);
        let nested = used_paths("use super::super::{a::{b as c, d}, e};");
        assert_eq!(nested, ["a::b", "a::d", "e"].map(|path| format!("super::super::{path}")));
    }

    #[test]
    fn siblings_at_any_depth_may_not_import_each_other_but_may_use_their_parent() {
        let with = |source| {
            check(&[
                Module::new("c::a", "pub use x::X;"),
                Module::new("c::a::x", "use super::y::Y;"),
                Module::new("c::a::y::deep", source),
            ])
        };
        assert!(with("use super::super::Item;").is_ok());
        for source in ["use super::super::x::X;", "crate::a::x::f();", "use crate::a::X;"] {
            assert!(with(source).unwrap_err().to_string().ends_with("c::a::x\n  c::a::y"));
        }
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
