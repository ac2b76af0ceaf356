use super::*;
use crate::model::{Description, EngineKind, OnCritical};

fn container(name: &str, image: &str, labels: &[(&str, &str)]) -> Description {
    Description {
        engine: EngineKind::Docker,
        id: "0".repeat(64),
        name: name.into(),
        image: image.into(),
        labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        cgroup: Some(format!("/agents/{name}").into()),
        ..Description::default()
    }
}

fn labelled(value: &str) -> Description {
    container("c", "i", &[(PROFILE_LABEL, value)])
}

fn chosen(selection: &Selection, config: &Config, sandbox: &Description) -> String {
    selection.profile_for(config, sandbox).map_or("-".into(), |profile| profile.name.clone())
}

#[test]
fn every_key_must_hold_by_any_of_its_values() {
    let profile = profile(
        "match = { names = ['a-*', 'b'], labels = { com.example.team = 'm*', n = 1 }, cgroups = 'agents/*' }",
    );
    assert!(profile.matches(&container("a-1", "i", &[("com.example.team", "ml")])));
    assert!(profile.matches(&container("b", "i", &[("n", "1")])));
    assert!(!profile.matches(&container("c", "i", &[("n", "1")])));
    assert!(!profile.matches(&container("b", "i", &[("n", "2")])));
    assert!(!profile.matches(&container("a-1/child", "i", &[("n", "1")])));
}

#[test]
fn images_match_with_or_without_tag_and_hub_prefix() {
    let cases = [
        ("python", "python:3.12", true),
        ("python", "docker.io/library/python@sha256:ab", true),
        ("python", "python-slim", false),
        ("python", "example.com/python", false),
        ("docker.io/library/python:3*", "python:3.12", true),
        ("python:3", "python:2", false),
        ("python:latest", "python", true),
        ("localhost:5000/a", "localhost:5000/a:1", true),
        ("ghcr.io/acme/*", "ghcr.io/acme/a/b:1", true),
        ("docker.io/*", "acme/a", true),
        ("docker.io/*", "ghcr.io/a", false),
        ("d*", "python", false),
        ("*", "", false),
    ];
    for (glob, image, expected) in cases {
        let profile = profile(&format!("match.images = '{glob}'"));
        assert_eq!(profile.matches(&container("c", image, &[])), expected, "{glob} {image}");
    }
}

#[test]
fn the_first_match_wins_and_no_match_takes_only_its_label() {
    let config = config(
        "profile = [{ name = 'bare' }, { name = 'a', match.names = 'a*' }, { name = 'k', match.labels = ['k'] }]",
    );
    let sandboxes = [
        container("a", "i", &[("k", "")]),
        container("b", "i", &[("k", "")]),
        labelled("bare"),
        labelled("other"),
        container("agent-server-1", "i", &[]),
        container("oh-agent-server-1", "i", &[]),
    ];
    let choose =
        |selection| sandboxes.each_ref().map(|sandbox| chosen(&selection, &config, sandbox));
    assert_eq!(choose(Selection::default()), ["a", "k", "bare", "-", "a", "-"]);
    assert_eq!(
        choose(Selection { all: true, ..Selection::default() }),
        ["a", "k", "bare", "bare", "a", "bare"]
    );
}

#[test]
fn with_selectors_only_the_selected_are_watched() {
    let config = config("profile = [{ name = 'a', match.names = 'a*' }]");
    let globs = Match {
        names: vec!["a1".parse().unwrap()],
        labels: vec!["k=v".parse().unwrap()],
        ..Match::default()
    };
    let selection = Selection { all: false, globs };
    let sandboxes =
        [container("a1", "i", &[]), container("a2", "i", &[]), container("b", "i", &[("k", "v")])];
    assert_eq!(
        sandboxes.map(|sandbox| chosen(&selection, &config, &sandbox)),
        ["a", "-", "default"]
    );
}

#[test]
fn with_nothing_given_labels_are_guarded_and_frameworks_observed() {
    let (selection, config) = (Selection::default(), Config::default());
    let cases = [
        (labelled("coder"), "coder", OnCritical::Pause),
        (labelled("../a b\n\u{1b}"), "a-b", OnCritical::Pause),
        (labelled(""), "default", OnCritical::Pause),
        (labelled("openhands"), "openhands-guarded", OnCritical::Pause),
        (container("openhands-runtime-1", "i", &[]), "openhands", OnCritical::None),
        (container("autogen-code-exec-1", "i", &[]), "autogen", OnCritical::None),
        (container("minisweagent-0c1e5a52", "i", &[]), "mini-swe-agent", OnCritical::None),
        (
            container("python3.11-0c1e5a52-77aa-4b0e-9c3d-0123456789ab", "i", &[]),
            "swe-rex",
            OnCritical::None,
        ),
        (container("c", "ghcr.io/vndee/sandbox-python:1", &[]), "llm-sandbox", OnCritical::None),
        (container("c", "jupyter-kernel", &[]), "smolagents", OnCritical::None),
        (container("c", "i", &[("daytona.sandbox_name", "x")]), "daytona", OnCritical::None),
    ];
    for (sandbox, name, on_critical) in cases {
        let profile = selection.profile_for(&config, &sandbox).unwrap();
        assert_eq!((&*profile.name, profile.on_critical), (name, on_critical));
        let mut kept = Rule::defaults().iter().filter(|rule| rule.name != "open-listener");
        assert!(kept.all(|rule| profile.rules.contains(rule)), "{name}");
    }
    assert_eq!(chosen(&selection, &config, &container("db", "postgres", &[])), "-");
}

#[test]
fn swe_rexs_recipe_leaves_the_other_frameworks_that_end_a_name_with_a_uuid() {
    let recipe = config(&super::files::project_file("examples/frameworks/swe-rex.toml"));
    let taken = |start: &str| {
        let name = format!("{start}-0c1e5a52-77aa-4b0e-9c3d-0123456789ab");
        chosen(&Selection::default(), &recipe, &container(&name, "python:3.11", &[]))
    };
    assert_eq!(taken("python3.11"), "swe-rex");
    for start in ["autogen-code-exec", "openhands-runtime", "oh-agent-server", "agent-server"] {
        assert_eq!(taken(start), "-", "{start}");
    }
}

#[test]
fn labels_name_only_so_many_profiles() {
    let config = Config::default();
    let choose = |number: usize| {
        Selection::default().profile_for(&config, &labelled(&format!("p{number}"))).unwrap()
    };
    let made: Vec<_> = (0..=bounds::LABEL_PROFILES).map(choose).collect();
    assert_eq!([&*made[23].name, &*made[24].name], ["p23", "default"]);
    assert!(Arc::ptr_eq(&made[0], &choose(0)));
}

#[test]
fn cgroups_are_paths_from_the_root_which_none_covers() {
    let config =
        config(&format!("{HEAD}match.cgroups = ['/sys/fs/cgroup/unified/a/b*/c', '0::/d/', '**']"));
    let patterns: Vec<_> = config
        .cgroup_patterns()
        .map(|glob| (glob.as_str(), glob.fixed_part().to_str().unwrap()))
        .collect();
    assert_eq!(patterns, [("/a/b*/c", "/a"), ("/d", "/d"), ("/**", "/")]);
    assert!(!config.cgroup_patterns().any(|glob| glob.matches(Path::new("/"))));
}

fn with_names(image: &str, names: &[&str]) -> Description {
    let mut sandbox = container("c", image, &[]);
    sandbox.add_image_names(names.iter().map(|&name| name.to_owned()));
    sandbox
}

#[test]
fn an_image_matches_by_any_name_and_its_digits_pass_for_none() {
    let id = "sha256:0123456789abcdef";
    let sandbox =
        with_names("alias", &[id, "alias:latest", "team/coder:3", "hub.test/pinned@sha256:77"]);
    let matches = |glob: &str| profile(&format!("match.images = '{glob}'")).matches(&sandbox);
    for glob in ["team/coder", "*:3", "hub.test/*", "*/pinned@sha256:77", id, "0123456789ab"] {
        assert!(matches(glob), "{glob}");
    }
    for glob in ["team/coder:4", "s*", "*:0*", "*:7*", "*/pinned:latest", "0123"] {
        assert!(!matches(glob), "{glob}");
    }
}

#[test]
fn of_two_tags_with_a_profile_each_the_one_asked_for_decides() {
    let text = "[[profile]]\nname = 'trusted'\nmatch.images = 'coder:trusted'\n\
                [[profile]]\nname = 'strict'\nmatch.images = 'coder:strict'\n\
                [[profile]]\nname = 'rest'\nmatch.names = 'c'";
    let (config, selection) = (Config::parse(text, "test.toml").unwrap(), Selection::default());
    let names = ["coder:trusted", "coder:strict", "coder:3", "sha256:01"];
    let profiles = names.map(|asked| chosen(&selection, &config, &with_names(asked, &names)));
    assert_eq!(profiles, ["trusted", "strict", "trusted", "trusted"]);
    let by_id = with_names("sha256:01", &names);
    assert_eq!(selection.image_name(&config, &by_id).unwrap(), "coder:trusted");
    assert_eq!(
        selection.profiles_for_any_image(&config, &container("c", "sha256:01", &[])).len(),
        3
    );
}
