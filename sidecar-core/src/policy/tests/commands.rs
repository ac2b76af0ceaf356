//! `command` rules.

use super::*;

/// Whether starting `exe` with the words of `line`, which `|` separates, hits a rule with these `keys`.
fn hits(keys: &str, exe: &str, line: &str) -> bool {
    let mut rig = Rig::with_rules(&rule("command", keys));
    let argv = line.split('|').filter(|_| !line.is_empty()).map(String::from).collect();
    let file = FilePath { path: exe.into(), resolved: true, shortened: false };
    let event = Event {
        process: Some(Process { exe: exe.into(), argv, ..Process::default() }),
        subject: Subject::File { op: FileOp::Run, file, current_folder: 0, identity: 0 },
    };
    rig.evaluator.evaluate(&rig.rulebook, &rig.profile, &rig.metadata, rig.now, &event).count() == 1
}

#[test]
fn a_pattern_covers_the_whole_line_and_its_star_matches_anything() {
    for (pattern, line, expected) in [
        ("git push *--force*", "git|push|--force", true),
        ("git push *--force*", "/usr/bin/git|push|a/b c\nd|--force-with-lease", true),
        ("git push *--force*", "git|push|origin", false),
        ("git push *--force*", "git|log|git push --force", false),
        ("git push", "git|push", true),
        ("git push", "git|push|origin", false),
        ("git {push,pull} {,*}", "git|pull", true),
        ("git", "", true),
        ("git add ?[/x]", "git|add|//", true),
        (r"git add \*", "git|add|a", false),
        ("git * {} *", "git|x|{}|;", true),
    ] {
        let keys = format!("command = '{pattern}'");
        assert_eq!(hits(&keys, "/usr/bin/git", line), expected, "{pattern} on {line}");
    }
}

#[test]
fn a_program_goes_by_its_file_its_first_argument_and_its_script() {
    for (pattern, exe, line, expected) in [
        ("rm -r *", "/bin/busybox", "/bin/rm|-r|x", true),
        ("rm -r *", "/bin/busybox", "busybox|rm|-r|x", true),
        ("python3 x", "/usr/bin/python3.11", "python3|x", true),
        ("python3.11 x", "/usr/bin/python3.11", "python3|x", true),
        ("git*", "/opt/git/bin/tig", "/opt/git/bin/tig", false),
        ("npm publish*", "/usr/bin/node", "node|--no-cache|/usr/bin/npm|publish", true),
        ("deploy now", "/bin/busybox", "/bin/busybox|sh|-eu|./deploy|now", true),
        ("pip install *", "/usr/bin/python3.11", "python3|-m|pip|install|x", true),
        // These go on to start the program, which is then counted once.
        ("npm publish*", "/usr/bin/env", "/usr/bin/env|node|/usr/bin/npm|publish", false),
        ("npm publish*", "/usr/bin/bash", "bash|-lc|npm publish", false),
        ("npm publish*", "/usr/bin/cat", "cat|/usr/bin/npm|publish", false),
        ("npm publish*", "/usr/bin/node", "node|a.js|npm|publish", false),
    ] {
        assert_eq!(hits(&format!("command = '{pattern}'"), exe, line), expected, "{line}");
    }
}

#[test]
fn an_exception_for_one_spelling_lets_off_the_others() {
    let keys = "command = '*'\nexcept = ['python3 -V', 'npm test']\nunless_program = '/opt/**'";
    assert!(!hits(keys, "/usr/bin/python3.11", "python3|-V"));
    assert!(!hits(keys, "/usr/bin/node", "node|/usr/bin/npm|test"));
    assert!(!hits(keys, "/opt/node", "node|/usr/bin/npm|publish"));
    assert!(hits(keys, "/usr/bin/node", "node|/usr/bin/npm|publish"));
}

#[test]
fn a_program_named_by_its_path_is_refused_with_the_fix() {
    let text = format!("[[profile]]\nname = 'p'\n{}", rule("r", "command = '/bin/rm -r /*'"));
    let error = compile(&text).err().unwrap().to_string();
    assert!(error.contains(r#"write "rm -r /*""#), "{error}");
}
