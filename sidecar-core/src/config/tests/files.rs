use super::*;

fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn project_file(path: &str) -> String {
    std::fs::read_to_string(project().join(path)).unwrap()
}

fn load(bytes: &[u8]) -> Result<Config, ConfigError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Config::load(file.path())
}

#[test]
fn the_examples_and_the_manuals_blocks_read_without_warnings() {
    let folders = ["examples", "deploy", "deploy/compose/sidecar", "deploy/kubernetes"];
    let examples =
        folders.iter().flat_map(|folder| std::fs::read_dir(project().join(folder)).unwrap());
    let examples = examples.map(|entry| entry.unwrap().path());
    let mut configs: Vec<_> = examples
        .filter(|path| path.extension() == Some("toml".as_ref()))
        .map(|path| Config::load(&path))
        .collect();
    for page in [
        "README.md",
        "docs/reference/config.md",
        "docs/guides/frameworks.md",
        "docs/first-steps/getting-started.md",
        "docs/guides/kubernetes.md",
        "docs/guides/rollout.md",
        "docs/reference/rules.md",
        "docs/reference/sandboxes.md",
    ] {
        let text = project_file(page);
        configs.extend(
            text.split("```toml")
                .skip(1)
                .map(|rest| Config::parse(rest.split_once("```").unwrap().0, page)),
        );
    }
    assert!(configs.len() >= 9);
    for config in configs {
        assert_eq!(config.unwrap().warnings, []);
    }
}

/// The keys of a table that serde reads, which it lists when it meets a strange one.
fn keys_of<T: serde::de::DeserializeOwned>() -> Vec<String> {
    let error = serde_json::from_str::<T>(r#"{"?": 0}"#).err().unwrap().to_string();
    error.split('`').skip(3).step_by(2).map(String::from).collect()
}

#[test]
fn the_manual_has_every_key() {
    let walked = read::SECTIONS.iter().filter(|section| section.header.contains('['));
    let walked = walked.map(|section| {
        let page = match section.header {
            "[[profile.rule]]" => "docs/reference/rules.md",
            "[[sink]]" => "docs/guides/sinks.md",
            _ => "docs/reference/config.md",
        };
        (page, section.keys.iter().map(ToString::to_string).collect())
    });
    let derived = [
        ("docs/reference/detection.md", keys_of::<BaselineSettings>()),
        ("docs/guides/log.md", keys_of::<LogSettings>()),
        ("docs/guides/log.md", keys_of::<ArchiveSettings>()),
    ];
    for (page, keys) in derived.into_iter().chain(walked) {
        let text = project_file(page);
        assert!(!keys.is_empty());
        for key in keys {
            let forms = [format!("`{key}`"), format!("\n{key} = "), format!(".{key}]")];
            assert!(forms.iter().any(|form| text.contains(form)), "{page} lacks {key}");
        }
    }
}

#[test]
fn each_frameworks_recipe_matches_what_is_observed_with_no_config() {
    let page = project_file("docs/guides/frameworks.md");
    let blocks =
        page.split("```toml").skip(1).map(|rest| config(rest.split_once("```").unwrap().0));
    let recipes: Vec<_> = blocks.flat_map(|config| config.profiles).collect();
    for known in config(include_str!("../frameworks.toml")).profiles {
        let recipe = recipes.iter().find(|recipe| recipe.name == known.name).expect(&known.name);
        assert_eq!((&recipe.matching, &recipe.baseline), (&known.matching, &known.baseline));
    }
}

#[test]
fn the_frameworks_guide_shows_the_very_files_that_are_run() {
    let page = project_file("docs/guides/frameworks.md");
    for name in ["mini-swe-agent", "autogen", "llm-sandbox", "swe-rex"] {
        let recipe = project_file(&format!("examples/frameworks/{name}.toml"));
        let code =
            project_file(&format!("examples/frameworks/guarded_{}.py", name.replace('-', "_")));
        let (_imports, code) = code.split_once("\n\n\n").unwrap();
        assert!(page.contains(&format!("```toml\n{recipe}```")), "{name}'s config is stale");
        assert!(page.contains(&format!("```python\n{code}```")), "{name}'s code is stale");
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = project_file("examples/coding-agent.toml");
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let saved: [Vec<u8>; 7] = [
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        clean.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.replace('\n', "\r").into(),
        clean.replace("    ", "\u{a0}\u{a0}").into(),
        [clean.as_bytes(), b"# caf\xe9\n\x1a"].concat(),
    ];
    for bytes in saved {
        assert_eq!(load(&bytes).unwrap().profiles, config(&clean).profiles);
    }
}

#[test]
fn another_encoding_in_a_value_is_not_guessed_at() {
    let error = load(&[RULE_HEAD.as_bytes(), b"open = '/#caf\xe9'"].concat()).unwrap_err();
    assert_eq!((error.line, error.message.ends_with("save the config as UTF-8")), (5, true));
}

#[test]
fn what_is_not_a_config_file_is_named_for_what_it_is() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let cases = [
        (folder.path().join("absent"), "no such file;"),
        (folder.path().into(), "this is a folder;"),
        (pipe, "cannot be read: it is a pipe with nothing in it;"),
        ("/dev/zero".into(), "the file is larger than the limit of 1 MiB;"),
    ];
    for (path, words) in cases {
        let error = Config::load(&path).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: {words}", path.display())), "{error}");
    }
}

#[test]
fn a_damaged_file_reads_or_gets_one_line_with_a_place_and_a_fix() {
    let clean: Vec<char> = project_file("examples/coding-agent.toml").chars().collect();
    let marks: Vec<char> = "\"'[]{}=,.*\\/:#\n é“\u{1b}0".chars().collect();
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..1000 {
        let mut text = clean.clone();
        for _ in 0..random.usize(1..4) {
            text[random.usize(..clean.len())] = marks[random.usize(..marks.len())];
        }
        if let Err(error) = Config::parse(&String::from_iter(text), "t.toml") {
            let shown = error.to_string();
            assert!(
                error.line > 0 && shown.contains("; ") && !shown.contains(char::is_control),
                "{shown}"
            );
        }
    }
}
