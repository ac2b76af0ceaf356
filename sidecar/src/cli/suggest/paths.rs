//! Makes a baseline's path patterns few enough to read, and safe to put in a config.

use std::collections::{BTreeMap, BTreeSet};

/// Folders that are not widened to `/**` just because the workload wrote both in and below them.
const GUARDED: [&str; 9] = ["", "/dev", "/etc", "/home", "/opt", "/root", "/run", "/usr", "/var"];

/// Globs in which only `*` and `**` are special, and none of which lies below another's `/**`.
#[derive(Clone, Default)]
pub struct Paths(BTreeSet<String>);

impl<'a> FromIterator<&'a str> for Paths {
    fn from_iter<I: IntoIterator<Item = &'a str>>(patterns: I) -> Self {
        let mut paths = Self(
            patterns.into_iter().filter(|path| path.starts_with('/')).map(Into::into).collect(),
        );
        let trees: Vec<String> =
            paths.0.iter().filter_map(|path| Some(path.strip_suffix("/**")?.into())).collect();
        // Deepest first, so that a wider tree absorbs those below it.
        trees.iter().rev().for_each(|folder| paths.open_up(folder));
        paths
    }
}

impl Paths {
    fn below<'a>(&'a self, folder: &str) -> impl Iterator<Item = &'a String> + use<'a> {
        // `0` is the character after the slash.
        self.0.range(format!("{folder}/")..format!("{folder}0"))
    }

    /// Replaces every pattern below `folder` with `folder/**`, unless a wider tree covers it already.
    fn open_up(&mut self, folder: &str) {
        let below: Vec<String> = self.below(folder).cloned().collect();
        below.iter().for_each(|path| _ = self.0.remove(path));
        if !below.is_empty() {
            self.0.insert(format!("{folder}/**"));
        }
    }

    /// Widens each of `folders` to `/**` if the workload used anything below it.
    pub fn with_whole(mut self, folders: &[&str]) -> Self {
        folders.iter().for_each(|folder| self.open_up(folder));
        self
    }

    /// Allows a folder whole if the work used both it and a folder in it: it may well use another next time.
    pub fn with_trees(mut self) -> Self {
        let is_home =
            |folder: &str| folder.strip_prefix("/home/").is_some_and(|user| !user.contains('/'));
        let trees: Vec<String> = (self.0.iter())
            .filter_map(|path| path.strip_suffix("/*"))
            .filter(|folder| !GUARDED.contains(folder) && !is_home(folder) && is_named(folder))
            .filter(|folder| self.below(folder).count() > 1)
            .map(Into::into)
            .collect();
        trees.iter().for_each(|folder| self.open_up(folder));
        self
    }

    /// Widens folders to `/**`, the deepest and fullest first but never the root, until at most
    /// `most` patterns are left.
    pub fn within(mut self, most: usize) -> Self {
        let deepest = self.0.iter().map(|path| path.matches('/').count()).max().unwrap_or(0);
        for depth in (1..deepest).rev() {
            let mut sizes = BTreeMap::<String, usize>::new();
            let folders = self
                .0
                .iter()
                .filter_map(|path| Some(&path[..path.match_indices('/').nth(depth)?.0]));
            for folder in folders.filter(|folder| is_named(folder) && !folder.ends_with("**")) {
                *sizes.entry(folder.into()).or_default() += 1;
            }
            let mut crowded: Vec<_> = sizes.into_iter().filter(|&(_, size)| size > 1).collect();
            crowded.sort_by_key(|&(_, size)| std::cmp::Reverse(size));
            for (folder, _) in crowded {
                if self.0.len() <= most {
                    return self;
                }
                self.open_up(&folder);
            }
        }
        self
    }

    /// The patterns as a rule writes them.
    pub fn written(&self) -> Vec<String> {
        self.0
            .iter()
            .map(|path| path.split('/').map(escaped).collect::<Vec<_>>().join("/"))
            .collect()
    }
}

/// Whether `folder` starts with a literal name. Widening `/*` would allow nearly everything.
fn is_named(folder: &str) -> bool {
    !folder.starts_with("/*")
}

fn escaped(name: &str) -> String {
    match name {
        "**" => return name.into(),
        "." | ".." => return name.replace('.', "[.]"),
        _ => {}
    }
    let mut glob = String::new();
    for (place, c) in name.char_indices() {
        match c {
            '?' | '[' | ']' | '{' | '}' | '\\' => glob.extend(['\\', c]),
            // The config trims a pattern's ends.
            ' ' if place + 1 == name.len() => glob.push_str("[ ]"),
            _ if c != '*' && (c.is_alphanumeric() || c.is_ascii_graphic() || c == ' ') => {
                glob.push(c)
            }
            _ if glob.ends_with('*') => {}
            _ => glob.push('*'),
        }
    }
    glob
}
