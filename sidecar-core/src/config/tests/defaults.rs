use super::*;
use crate::model::Level;

fn default(name: &str) -> &'static Rule {
    Rule::defaults().iter().find(|rule| rule.name == name).unwrap()
}

fn hits(name: &str, path: &str) -> bool {
    let paths = paths(default(name));
    covers(&paths.any, path) && !covers(&paths.except, path)
}

#[test]
fn the_manual_lists_each_default_rule_at_its_level_and_none_denies() {
    let manual = super::files::project_file("docs/reference/rules.md");
    assert_eq!(Rule::defaults().len(), 15);
    for rule in Rule::defaults() {
        assert!(manual.contains(&format!("| `{}` | {} |", rule.name, rule.level)), "{}", rule.name);
        assert!(rule.is_default && !rule.deny && rule.expected.is_some(), "{}", rule.name);
    }
}

#[test]
fn credentials_are_told_from_their_lookalikes() {
    let credentials = "/.env /srv/a/.env.production /root/.ssh/id_ed25519 /home/a/.ssh/deploy /root/.aws/credentials \
        /root/.config/gcloud/credentials.db /root/.kube/config /root/.config/gh/hosts.yml /home/a/.netrc";
    let lookalikes = "/a/.env.example /a/.env.local.sample /a/.envrc /a/.env/bin/python /root/.ssh/known_hosts /root/.ssh/config \
        /root/.ssh/id_rsa.pub /root/.aws/config /usr/lib/python3/site-packages/a/.env /a/node_modules/b/.env \
        /etc/ssl/cert.pem /a/test.key /root/.npmrc /etc/shadow /etc/passwd /proc/1/environ";
    for (paths, expected) in [(credentials, true), (lookalikes, false)] {
        for path in paths.split(' ') {
            assert_eq!(hits("credential-read", path), expected, "{path}");
        }
    }
    for name in ["credential-sweep", "credential-in-work"] {
        let (rule, like) = (default(name), default("credential-read"));
        assert_eq!((&rule.target, &rule.unless_program), (&like.target, &like.unless_program));
    }
}

#[test]
fn only_clients_at_system_paths_are_let_off() {
    let programs = [
        "/usr/bin/ssh",
        "/usr/lib/git-core/git-remote-http",
        "/tmp/ssh",
        "/work/usr/bin/ssh",
        "/usr/bin/cat",
        "/usr/bin/curl",
    ];
    let let_off =
        programs.map(|program| covers(&default("credential-read").unless_program, program));
    assert_eq!(let_off, [true, true, false, false, false, false]);
}

#[test]
fn a_rule_of_its_name_replaces_a_default_and_an_empty_one_removes_it() {
    let read = profile(
        "rule = [{ name = 'engine-socket', open = '/a', level = 'info' }, { name = 'open-listener', listen = [] }]",
    );
    let levels = |name| {
        read.rules
            .iter()
            .filter(|rule| rule.name == name)
            .map(|rule| rule.level)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (levels("engine-socket"), levels("open-listener"), read.rules.len()),
        (vec![Level::Info], vec![], 14)
    );
}
