use super::*;

#[track_caller]
fn assert_says(said: &str, line: usize, words: &str) {
    assert!(said.starts_with(&format!("t.toml:{line}: ")) && said.contains(words), "{said}");
}

fn repeated(times: usize, each: impl Fn(usize) -> String) -> String {
    (0..times).map(each).collect()
}

#[test]
fn an_error_gives_file_line_fault_and_fix() {
    let said = error(&format!("{HEAD}[profile.limits]\nmemmory = 1"));
    assert_eq!(said, r#"t.toml:4: unknown key "memmory"; did you mean "memory"?"#);
    let config = config(&format!("{RULE_HEAD}open = '/a'"));
    let said = config.rule_error(&config.profiles[0].rules[0], "is too intricate", "simplify it");
    assert_eq!(said.to_string(), r#"t.toml:3: rule "r" is too intricate; simplify it"#);
}

#[test]
fn slips_in_the_files_shape_are_named() {
    let cases = [
        ("[profile]\nname = 'p'", 1, "[[profile]], in double brackets"),
        ("[profile.coder]\nwork = '/a'", 1, "[[profile]], in double brackets"),
        ("[[profile]]\nname = 'p'\n[profile]", 3, "write [[profile]] each time"),
        ("```toml\n[[profile]]", 1, "Markdown fence"),
        ("[[profiles]]", 1, r#"did you mean "profile"?"#),
        ("[[proile]]\n[profile.limits]", 1, r#"did you mean "profile"?"#),
        ("\n[[rule]]", 2, "[[profile.rule]]"),
        ("[[profile]]\nwork = '/a'", 1, "has no name"),
        ("[[profile]]\nname = '../a'", 2, "cannot be a profile's name"),
        ("[[profile]]\nname = coder", 2, r#"write name = "coder""#),
        ("[[profile]]\nname = “coder”", 2, "curly quotes"),
        ("[[profile]]\nname = \"coder\n", 2, "check the quotes"),
        ("profile:\n  - name: a", 1, "looks like YAML"),
        ("[daemon]\nmax_sandboxes = 16385", 2, "from 1 to 16384"),
        ("[daemon]\nlisten = 'example.com'", 2, "127.0.0.1:9746"),
        ("[log]\n\nzzz = 1", 3, r#"unknown key "zzz""#),
    ];
    for (text, line, words) in cases {
        assert_says(&error(text), line, words);
    }
}

#[test]
fn slips_in_a_profile_are_named() {
    let cases = [
        ("on_critical = 'puase'", r#"did you mean "pause"?"#),
        ("on_critical = 'ｎｏｎｅｓｕｃｈ'", "use one of"),
        ("on_critical = 'explode'", "use one of pause, kill, end_command, none"),
        ("default_rules = True", "write default_rules = true"),
        ("memory = '1g'", "it belongs under [profile.limits]"),
        ("limits.memory = 512MB", r#"write limits.memory = "512MB""#),
        ("limits.memory = 0", "leave the key out"),
        ("limits.memory = -1", "is not a size"),
        ("limits.idle = '5 mintues'", "is not a span of time"),
        ("baseline.warmpu = 1", r#"did you mean "warmup"?"#),
        ("baseline.warmup = true", "warmup cannot be boolean true; write a span of time"),
        ("baseline.warmup = 'x'", "is not a span of time"),
        ("match = 'a*'", "write it as a table"),
        ("match = []", "match cannot be a list; write it as a table"),
        ("memory = '1g'\nidle = '1m'", r#"unknown key "memory""#),
        ("match.name = 'a*'", r#"did you mean "names"?"#),
        ("match.names = []", "nothing would match"),
        ("match.names = '[a'", "is not a glob"),
        ("match.cgroups = '/sys/fs/cgroup/'", "the whole host"),
        ("work = 'src'", "full path"),
        ("name = 'again'", "given twice"),
        ("[[profile]]\nname = 'p'", r#"the profile on line 1 is also called "p""#),
        ("[profile.rule]", "[[profile.rule]], in double brackets"),
        ("rule = [{ name = 'r' }]", "names no act"),
        ("rule = [{ name = 'limit.idle', open = '/a' }]", "kept for built-in findings"),
        ("rule = [{ name = 'r', open = '/a' }, { name = 'r', exec = '/a' }]", "also called"),
    ];
    for (keys, words) in cases {
        assert_says(&error(&format!("{HEAD}{keys}")), 3, words);
    }
}

#[test]
fn slips_in_a_rule_are_named_on_their_own_line() {
    let cases = [
        ("open = '/a'\nexec = '/b'", "both open and exec"),
        ("open = '/a'\nlevel = 'critcal'", r#"did you mean "critical"?"#),
        ("open = '/a'\ncount = 0", "from 1 to"),
        ("open = '/a'\nlike = 'engine-socket'", "unknown key"),
        ("connect = '*'\nscope = 'work'", "does not apply to connect"),
        ("open = [/a, /b]", r#"write open = ["/a", "/b"]"#),
        ("open = [\n'/a/../b']", r#"has "..""#),
        ("open = true", "patterns in quotes"),
        ("open = ''", "is empty"),
        ("open = '/a**'", "not a whole part"),
        ("open = '/{a,b'", "has no partner"),
        ("open = '$HOME/.ssh'", "is not expanded"),
        ("open = '!/a'", "put it under except"),
        (r#"open = "/a\*""#, "use single quotes"),
        ("syscall = 'muont'", r#"did you mean "mount"?"#),
        ("syscall = 'socket:pakcet'", r#"did you mean "socket:packet"?"#),
        ("syscall = 165", r#"is "mount""#),
        ("syscall = 'zz*'", "matches no syscall"),
        (
            "connect = 'https://me:pw@api.example.com/v1'",
            r#"write its host and port: "api.example.com:443""#,
        ),
        ("connect = 'example.com/v1'", r#""example.com:443""#),
        ("connect = 443", r#"write "*:443""#),
        ("connect = '10.0.0.*'", "10.1.0.0/16"),
        ("connect = '10.0.0.0/33'", "is not an address"),
        ("connect = 'a.com:70000'", "is not a port"),
        ("connect = 'a.com:9-1'", "is not a port"),
        ("connect = '.a.com'", r#"write "*.a.com""#),
        ("connect = '@P:80'", "@p"),
        ("connect = '@sandbox'", "@sandboxes"),
        ("listen = 'a.com:80'", "not a local address"),
        ("resolve = 'a.com:443'", r#"write "a.com""#),
        ("resolve = '10.0.0.1'", "connect rule"),
    ];
    for (keys, words) in cases {
        assert_says(&error(&format!("{RULE_HEAD}{keys}")), 4 + keys.lines().count(), words);
    }
}

#[test]
fn each_bound_is_met_exactly() {
    type Text = fn(usize) -> String;
    let cases: [(usize, Text, &str); 7] = [
        (1 << 20, |n| "#".repeat(n), "1 MiB"),
        (32, |n| repeated(n, |i| format!("[[profile]]\nname = 'p{i}'\n")), "32 profiles"),
        (
            64 - 15,
            |n| {
                HEAD.to_owned()
                    + &repeated(n, |i| format!("[[profile.rule]]\nname = 'r{i}'\nopen = '/a'\n"))
            },
            "64 rules",
        ),
        (
            1024,
            |n| {
                format!(
                    "{RULE_HEAD}open = '/{{a,b}}'\nexcept = [{}]",
                    repeated(n - 2, |i| format!("'/{i}',"))
                )
            },
            "1024 patterns",
        ),
        (
            1024,
            |n| format!("{RULE_HEAD}connect = [{}]", repeated(n, |i| format!("'h{i}.com:1',"))),
            "1024 patterns",
        ),
        (1024, |n| format!("{RULE_HEAD}open = '{}'", "a".repeat(n)), "1024 bytes"),
        (
            256 - 9,
            |n| format!("{RULE_HEAD}listen = [{}]", repeated(n, |i| format!("{i},"))),
            "256 address and port patterns",
        ),
    ];
    for (most, text, words) in cases {
        config(&text(most));
        assert!(error(&text(most + 1)).contains(&format!("limit of {words}")), "{words}");
    }
}

#[test]
fn small_text_that_would_grow_huge_is_refused() {
    assert_says(
        &error(&format!("{RULE_HEAD}open = '{}'", "{a,b}".repeat(200))),
        5,
        "1024 patterns",
    );
    assert_says(&error(&format!("{RULE_HEAD}open = '{}'", "{".repeat(1024))), 5, "has no partner");
    assert_says(&error(&format!("{RULE_HEAD}open = {}", "[".repeat(100_000))), 5, "not TOML");
    let wide = format!("{}{}", "{a,b}".repeat(10), "c".repeat(970));
    let rules = repeated(5, |i| format!("[[profile.rule]]\nname = 'r{i}'\nopen = '{wide}'\n"));
    assert!(error(&format!("{HEAD}{rules}")).contains("4 MiB"));
}

#[test]
fn what_is_legal_but_suspect_gets_a_warning() {
    let cases = [
        (
            "match = {}\n[[profile]]\nname = 'q'\nmatch.images = 'a'",
            4,
            r#"never matches, since "p""#,
        ),
        ("match.names = 'a*'\n[[profile]]\nname = 'q'\nmatch.names = 'ab-*'", 4, "never matches"),
        ("on_critical = 'kill'\nresume_after = 5", 1, "resume_after does nothing"),
        ("limits.memory = 512", 1, "a bare number is bytes"),
        ("rule = [{ name = 'r', open = '/a/b', within = 5 }]", 3, "add a count"),
        ("rule = [{ name = 'r', open = '/a/b', except = '/a/b' }]", 3, "never hits"),
        ("rule = [{ name = 'r', open = '/vault' }]", 3, r#"write "/vault/**""#),
        ("rule = [{ name = 'r', write = '*', except = '.git' }]", 3, r#"write ".git/**""#),
        ("rule = [{ name = 'r', exec = 'rm -rf /' }]", 3, r#"write "rm","#),
        ("rule = [{ name = 'r', open = '/var/run/a' }]", 3, "under /run"),
        ("rule = [{ name = 'open-listner', listen = [] }]", 3, r#"did you mean "open-listener"?"#),
    ];
    for (keys, line, words) in cases {
        let warnings = config(&format!("{HEAD}{keys}")).warnings;
        assert_eq!(warnings.len(), 1, "{keys}");
        assert_says(&warnings[0].to_string(), line, words);
    }
    assert_eq!(
        config(&format!("{HEAD}match.names = 'ab*'\n[[profile]]\nname = 'q'\nmatch.names = 'a*'"))
            .warnings,
        []
    );
}

#[test]
fn an_empty_file_is_not_taken_in_silence() {
    assert!(
        config("# nothing").warnings[0].to_string().starts_with("t.toml: the file sets nothing")
    );
}

#[test]
fn an_engine_or_an_executor_that_cannot_work_is_refused_with_its_fix() {
    let executor = "[[profile]]\nname = 'a'\n[profile.executor]\nurl = 'http://127.0.0.1:1'";
    for (text, fix) in [
        ("[[engine]]\nkind = 'podmn'", "podman"),
        ("[[engine]]\nkind = 'containerd'", "/run/containerd/containerd.sock"),
        ("[[engine]]\nkind = 'podman'\nsocket = 'tcp://192.0.2.1:80'", "write its full path"),
        ("[[engine]]\nkind = 'docker'\ncgroup = '/docker/*'", "takes no cgroup"),
        ("[[engine]]\nkind = 'firecracker'\nsocket = '/srv/**/api'", "a * for each folder"),
        ("[[engine]]\nkind = 'firecracker'\ncgroup = '/'", "the root cgroup"),
        ("[[engine]]\nkind = 'docker'\n[[engine]]\nkind = 'docker'", "named twice"),
        ("[daemon]\ngvisor_command = 'runsc'", "add gvisor_socket"),
        ("[daemon]\ngvisor_socket = '/s'\ngvisor_command = []", "names no program"),
        (executor, "add secret_file or secret_env"),
    ] {
        let error = crate::config::Config::parse(text, "sidecar.toml").unwrap_err().to_string();
        assert!(error.contains(fix), "{error}");
    }
}
