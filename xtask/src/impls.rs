//! Checks that no type's methods are spread over many files.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::sources::{Module, is_in_name, shared_depth};

/// The most files that may hold inherent `impl` blocks of one type.
const MAX_FILES: usize = 3;

pub fn check(modules: &[Module]) -> Result<()> {
    let mut files = BTreeMap::<String, BTreeSet<_>>::new();
    for module in modules {
        for name in implemented_types(&module.code) {
            // Types may share a name. The one meant is the one that is declared nearest.
            let declarations = modules.iter().filter(|other| declares(&other.code, name));
            let nearest = declarations.max_by_key(|other| {
                (shared_depth(&other.path, &module.path), Reverse(other.path.len()))
            });
            let home = nearest.unwrap_or(module).path.join("::");
            files.entry(format!("{home}::{name}")).or_default().insert(&module.path);
        }
    }
    files.retain(|_, files| files.len() > MAX_FILES);
    let spread: Vec<_> =
        files.iter().map(|(name, files)| format!("{name} ({})", files.len())).collect();
    ensure!(
        spread.is_empty(),
        "these types have methods in more than {MAX_FILES} files: {}",
        spread.join(", ")
    );
    Ok(())
}

/// The names of the types that have an inherent `impl` block in `code`.
fn implemented_types(code: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for rest in code.split("\nimpl").skip(1) {
        let header = rest.split('{').next().unwrap_or_default();
        let path = without_generics(header).trim_start();
        if !path.split_whitespace().any(|word| word == "for") {
            let path = path.split(|c| !is_in_name(c) && c != ':').next().unwrap_or_default();
            names.extend(path.rsplit("::").next());
        }
    }
    names
}

/// What follows the `<…>` that `header` starts with, if it does.
fn without_generics(header: &str) -> &str {
    let mut depth = 0;
    for (index, c) in header.char_indices() {
        match c {
            '<' => depth += 1,
            '>' if !header[..index].ends_with('-') => depth -= 1,
            _ if depth == 0 => return &header[index..],
            _ => {}
        }
    }
    ""
}

fn declares(code: &str, name: &str) -> bool {
    code.match_indices(name).any(|(index, _)| {
        let (before, after) = (&code[..index], &code[index + name.len()..]);
        (before.ends_with("struct ") || before.ends_with("enum ")) && !after.starts_with(is_in_name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_inherent_blocks_count() {
        let code =
            "\nimpl A {}\nimpl<F: Fn() -> Vec<u8>> super::B<F> {}\nimpl<T> Drop\n    for C<T> {}";
        assert_eq!(implemented_types(code), ["A", "B"]);
    }

    #[test]
    fn a_fourth_file_fails_unless_its_type_only_shares_the_name() {
        let (own, more) = ("struct T;\nimpl T {}", "\nimpl T {}\nimpl T {}");
        let with = |path, source| {
            let all = [("c::a", own), ("c::a::x", more), ("c::a::y", more), (path, source)];
            check(&all.map(|(path, source)| Module::new(path, source)))
        };
        assert!(with("c::a::z", own).is_ok());
        assert!(with("c::a::z", more).unwrap_err().to_string().ends_with("c::a::T (4)"));
    }
}
