//! Configs at the stated limits fit the kernel's tables, and those that cannot are refused by their line.

use fastrand::Rng;

use super::{NONE, Rig, compile, rule};
use crate::config::bounds;
use crate::model::FileOp;

fn word(rng: &mut Rng) -> String {
    (0..rng.u8(3..12)).map(|_| rng.lowercase()).collect()
}

fn allow_list(act: &str, patterns: &[String]) -> String {
    rule(act, &format!("{act} = '*'\nexcept = {patterns:?}"))
}

#[test]
fn the_longest_lists_of_programs_and_of_domains_fit_in_one_profile() {
    let mut rng = Rng::with_seed(1);
    let words: Vec<String> = (1..bounds::RULE_PATTERNS).map(|_| word(&mut rng)).collect();
    let programs: Vec<String> = words.iter().map(|word| format!("/usr/bin/{word}")).collect();
    let domains: Vec<String> = words.iter().map(|word| format!("{word}.com:443")).collect();
    let rules = allow_list("exec", &programs) + &allow_list("connect", &domains);
    let mut rig = Rig::of(&format!("[[profile]]\nname = 'p'\n{rules}"));
    for word in &words {
        assert_eq!(rig.op(FileOp::Run, &format!("/usr/bin/{word}")), NONE);
        assert_eq!(rig.connect("192.0.2.1:443", &[&format!("{word}.com")]), NONE);
    }
    assert_eq!(rig.op(FileOp::Run, "/usr/bin/no-such"), ["exec"]);
    assert_eq!(rig.connect("192.0.2.1:443", &["no-such.com"]), ["connect"]);
}

#[test]
fn the_most_profiles_with_the_most_rules_fit() {
    let profile = |p| {
        let one = |r| rule(&format!("r{r}"), &format!("open = '/srv/team{p}/{r}/'"));
        let rules: String = (0..bounds::RULES).map(one).collect();
        format!("[[profile]]\nname = 'p{p}'\ndefault_rules = false\n{rules}")
    };
    let mut rig = Rig::of(&(0..bounds::PROFILES).map(profile).collect::<String>());
    assert_eq!(rig.read("/srv/team31/63/f"), ["r63"]);
    assert_eq!(rig.read("/srv/team30/63/f"), NONE);
}

#[test]
fn rules_that_each_name_a_folder_anywhere_are_spread_so_that_they_fit() {
    let rules: String =
        (0..28).map(|n| rule(&format!("r{n}"), &format!("open = 'vault{n}/'"))).collect();
    assert_eq!(Rig::with_rules(&rules).read("/a/vault27/vault3/f"), ["r3", "r27"]);
}

#[test]
fn a_pattern_too_intricate_for_the_kernel_is_refused_by_its_own_line() {
    let long = rule("long", &format!("open = '/{}'", "x".repeat(200)));
    let rules: String = (0..20).map(|n| long.replace("long", &format!("long{n}"))).collect();
    let bad = rule("bad", &format!("open = '*a{}'", "?".repeat(30)));
    let error = compile(&format!("[[profile]]\nname = 'p'\n{bad}{rules}")).err().unwrap();
    assert!(error.to_string().starts_with("test.toml:3: rule \"bad\" has patterns"), "{error}");
}

#[test]
fn a_megabyte_of_deep_patterns_is_refused() {
    let deep = format!("open = '/{}{}'", "{a,b}".repeat(10), "/a".repeat(450));
    let error =
        compile(&format!("[[profile]]\nname = 'p'\n{}", rule("deep", &deep))).err().unwrap();
    assert!(error.to_string().starts_with("test.toml:3: rule \"deep\" has patterns"), "{error}");
}

#[test]
fn domains_at_too_many_ports_are_refused() {
    let domains: Vec<String> = (1..=65).map(|port| format!("a.test:{port}")).collect();
    let config = format!("[[profile]]\nname = 'p'\n{}", allow_list("connect", &domains));
    assert!(compile(&config).err().unwrap().to_string().contains("64 different ports"));
}

#[test]
fn the_default_rules_leave_three_quarters_of_the_tables_to_the_users_own() {
    let used = compile("[[profile]]\nname = 'p'").unwrap().cells().len();
    assert!(used < sidecar_common::automaton::CELLS / 4, "{used}");
}
