//! Keeps the manual true to the command line.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use clap::{Arg, Command, CommandFactory};

use super::Cli;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn pages() -> Vec<(PathBuf, String)> {
    let inside = |folder: PathBuf| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let docs = inside(project().join("docs")).filter(|path| path.is_dir()).flat_map(inside);
    let docs = docs.filter(|path| !path.starts_with(project().join("docs/images")));
    let pages = docs.chain(["README.md", "docs/README.md"].map(|name| project().join(name)));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

fn built() -> Command {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    command
}

fn row(argument: &Arg) -> String {
    let short = argument.get_short().map_or(String::new(), |short| format!("-{short}, "));
    let mut help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    if argument.get_action().takes_values() {
        let values: Vec<_> = argument
            .get_possible_values()
            .iter()
            .map(|value| value.get_name().to_owned())
            .collect();
        help.extend((!values.is_empty()).then(|| format!(": {}", values.join(", "))));
        help.extend(
            argument
                .get_default_values()
                .iter()
                .map(|value| format!(" [default: {}]", value.display())),
        );
    }
    help.extend(argument.get_env().map(|name| format!(" [env: {}]", name.display())));
    format!("| `{short}{argument}` | {} |\n", help.replace('|', "\\|"))
}

/// The heading and the help of `command`, and then of each command below it.
fn sections(command: &Command, name: &str) -> Vec<(String, String)> {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let after = command.get_after_help().map_or(String::new(), |text| format!(" {text}"));
    let mut help = format!("{about}.{after}\n");
    let is_own = |argument: &&Arg| !argument.is_global_set() || name == "sidecar";
    let arguments = command.get_arguments().filter(is_own);
    let rows: String =
        arguments.filter(|one| !one.is_hide_set() && one.get_id() != "help").map(row).collect();
    if !rows.is_empty() {
        write!(help, "\n| Argument | Means |\n|---|---|\n{rows}").unwrap();
    }
    let below = command.get_subcommands().filter(|one| !one.is_hide_set());
    let below = below.flat_map(|one| sections(one, &format!("{name} {}", one.get_name())));
    [(name.trim_start_matches("sidecar ").into(), help)].into_iter().chain(below).collect()
}

#[test]
fn each_commands_section_starts_with_what_its_help_says() {
    let page = fs::read_to_string(project().join("docs/reference/commands.md")).unwrap();
    let written: Vec<_> =
        page.split("\n## ").skip(1).map(|section| section.split_once("\n\n").unwrap()).collect();
    let sections = sections(&built(), "sidecar");
    assert_eq!(
        written.iter().map(|(name, _)| *name).collect::<Vec<_>>(),
        sections.iter().map(|(name, _)| name).collect::<Vec<_>>()
    );
    for ((_, text), (name, help)) in written.iter().zip(&sections) {
        let rest = text.strip_prefix(help);
        assert!(
            rest.is_some_and(|rest| !rest.starts_with('|') && !rest.contains("| Argument |")),
            "the section on {name} is stale; start it with:\n\n{help}"
        );
    }
}

#[test]
fn the_manuals_shell_blocks_name_only_commands_and_flags_that_exist() {
    let (root, mut checked) = (built(), 0);
    for (path, text) in pages() {
        let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        let lines = blocks.flat_map(str::lines).map(|line| line.trim_start_matches("sudo "));
        for line in lines.filter_map(|line| line.strip_prefix("sidecar ")) {
            let words = line
                .split([' ', '[', ']'])
                .take_while(|word| !["#", "--", "|", ">", "&"].contains(word));
            let mut command = &root;
            for word in words.filter(|word| !word.is_empty()) {
                let wrong = format!("{}: `sidecar {line}` has {word}", path.display());
                match word.strip_prefix("--") {
                    Some(flag) => assert!(
                        command.get_arguments().any(|one| one.get_long() == Some(flag)),
                        "{wrong}"
                    ),
                    None if command.has_subcommands() => {
                        command = command.find_subcommand(word).expect(&wrong)
                    }
                    None => {}
                }
            }
            checked += 1;
        }
    }
    assert!(checked > 30);
}

#[test]
fn every_link_leads_somewhere_and_the_index_links_every_page() {
    let anchor = |heading: &str| {
        let plain = heading.trim_start_matches('#').trim().to_lowercase();
        plain.replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
    };
    let index = fs::read_to_string(project().join("docs/README.md")).unwrap();
    for (path, text) in pages() {
        let name = path.strip_prefix(project()).unwrap().display().to_string();
        assert!(
            name.ends_with("README.md") || index.contains(&name.replace("docs/", "](")),
            "the index lacks {name}"
        );
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            assert!(target.exists(), "{name} links to {link}");
            let has_part = || {
                let text = fs::read_to_string(&target).unwrap();
                text.lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(part.is_empty() || has_part(), "{name} links to {link}");
        }
    }
}
