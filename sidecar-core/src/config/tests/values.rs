use super::units::{Rate, Size, Span};
use super::*;
use crate::model::{Act, Level, OnCritical};

#[test]
fn sizes_are_binary_however_they_are_spelt() {
    for text in [
        "512m",
        "512M",
        "512MB",
        "512 mb",
        "512Mi",
        "512MiB",
        "0.5g",
        ".5 GiB",
        "524_288k",
        "536870912",
        "536870912 bytes",
    ] {
        assert_eq!(text.parse(), Ok(Size(512 << 20)), "{text}");
    }
    for text in
        ["", "m", "-1", "1.2.3g", "1,5g", "1,024", "5 apples", "99999999p", "1e9", "1g 2m", "5ki̇"]
    {
        assert!(text.parse::<Size>().is_err(), "{text}");
    }
}

#[test]
fn spans_add_their_parts() {
    for text in [
        "1h30m",
        "1h 30m",
        "1H30M",
        "1.5h",
        "90 min",
        "1 hour, 30 minutes",
        "5400",
        " 5400s ",
        "5400000ms",
    ] {
        assert_eq!(text.parse(), Ok(Span(Duration::from_secs(5400))), "{text}");
    }
    for text in ["", "h", "1h30", "-5s", "1:30", "6M", "1,5h", "999y", "soon"] {
        assert!(text.parse::<Span>().is_err(), "{text}");
    }
}

#[test]
fn rates_tell_bits_from_bytes() {
    for text in ["10MB/s", "10m", "10 MiB / sec", "10MBps", "10mb/s"] {
        assert_eq!(text.parse(), Ok(Rate(10 << 20)), "{text}");
    }
    for text in ["80Mbit/s", "80Mbps", "0.08 gbit"] {
        assert_eq!(text.parse(), Ok(Rate(10_000_000)), "{text}");
    }
    assert!("10Mb/s".parse::<Rate>().is_err() && "10MB/min".parse::<Rate>().is_err());
}

#[test]
fn every_profile_key_is_read() {
    let read = profile(
        "on_critical = 'Kill'\ndefault_rules = 'no'\nresume_after = 30\nclose_after = '2m'\nkill_after = 1.5\nwork = '/a//b/'
        baseline.warmup = 100
        [profile.limits]\nmemory = 0x1000\ntasks = '1000'\ncpu_time = 1\ndisk_written = '1k'\nbytes_sent = 0
        bandwidth = '2k/s'\nlifetime = 1_000\nidle = '1m'\nrequests = 500\ntokens = 5_000\ncost = 0.05
        [profile.gateway]\ninspect = ['a.test']\nprices.m = { input = 1, output = 2 }",
    );
    let seconds = |seconds| Some(Duration::from_secs_f64(seconds));
    assert_eq!(
        (read.on_critical, read.rules.len(), &read.work[..]),
        (OnCritical::Kill, 0, &["/a/b".to_owned()][..])
    );
    assert_eq!(
        [read.resume_after, Some(read.close_after), read.kill_after, Some(read.baseline.warmup.0)],
        [30.0, 120.0, 1.5, 100.0].map(seconds)
    );
    let limits = Limits {
        memory: Some(4096),
        tasks: Some(1000),
        cpu_time: seconds(1.0),
        disk_written: Some(1024),
        bytes_sent: Some(0),
        bandwidth: Some(2048),
        lifetime: seconds(1000.0),
        idle: seconds(60.0),
        requests: Some(500),
        tokens: Some(5000),
        cost: Some(0.05),
    };
    assert_eq!(read.limits, limits);
}

#[test]
fn a_limit_on_spend_needs_the_means_to_measure_it() {
    for (keys, expected) in [
        ("limits.tokens = 5", "t.toml:3: only the gateway can count tokens"),
        ("limits.cost = 5\ngateway.inspect = ['a.test']", "t.toml:3: cost needs prices"),
        ("limits.cost = '$5'", "cost cannot be \"$5\""),
        ("limits.cost = nan", "cost cannot be"),
        ("limits.cost = -1", "cost cannot be"),
    ] {
        let error = error(&format!("{HEAD}{keys}"));
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn every_rule_key_is_read() {
    let read = rule(
        "open = '/a'\nexcept = '/b'\nlevel = 'Critical'\ndeny = true\ncount = 3\nwithin = '1m'\ndistinct = true
        scope = 'outside-work'\nreads_only = true\nunless_program = '/c'\nexpected = 'no such thing.'",
    );
    let list = |path: &str| vec![PathPattern(path.into())];
    let expected = Rule {
        name: "r".into(),
        act: Act::Open,
        target: Target::Paths(Patterns { any: list("/a"), except: list("/b") }),
        level: Level::Critical,
        deny: true,
        count: 3,
        within: Some(Duration::from_secs(60)),
        distinct: true,
        scope: Scope::OutsideWork,
        reads_only: true,
        unless_program: list("/c"),
        expected: Some("no such thing".into()),
        is_default: false,
        line: 3,
    };
    assert_eq!(read, expected);
    assert_eq!(rule("open = '/a'\nlevel = 'WARN'"), rule("open = ['/a']"));
}

#[test]
fn a_profile_with_only_a_name_is_like_a_built_in_one() {
    assert_eq!(*profile(""), Profile { line: 1, ..Profile::built_in("p", OnCritical::Pause) });
}

#[test]
fn the_daemons_table_is_read() {
    assert_eq!(config("").daemon.listen.to_string(), "127.0.0.1:9746");
    let read =
        config("[daemon]\nlisten = 80\nmax_sandboxes = 16384\nmetrics_sandboxes = 0\ntier = 'LSM'")
            .daemon;
    let listen = "127.0.0.1:80".parse().unwrap();
    assert_eq!(
        read,
        DaemonSettings {
            gvisor_socket: None,
            gvisor_command: Vec::new(),
            keep_enforcing: false,
            listen,
            max_sandboxes: 16384,
            metrics_sandboxes: 0,
            tier: TierChoice::Lsm,
        }
    );
    let addresses =
        [":1", "localhost:1", "[::1]:1"].map(|text| listen_address(text).unwrap().to_string());
    assert_eq!(addresses, ["0.0.0.0:1", "127.0.0.1:1", "[::1]:1"]);
}

#[test]
fn a_command_is_a_list_or_a_line_of_words() {
    let read = |written: &str| {
        config(&format!("[daemon]\ngvisor_socket = '/s'\ngvisor_command = {written}"))
    };
    for written in ["['runsc', '--root=/r']", "' runsc  --root=/r'", "[['runsc', '--root=/r']]"] {
        assert_eq!(read(written).daemon.gvisor_command, [["runsc", "--root=/r"]]);
    }
    let several = read("[['sh', '-x'], 'no-runsc -y', ['/bin/sh', '-z'], ['/bin', '-z']]");
    assert_eq!(several.daemon.gvisor_command[..2], [["sh", "-x"], ["no-runsc", "-y"]]);
    assert_eq!(
        several.missing_files(),
        ["no-runsc", "/bin"]
            .map(|name| format!("gvisor_command needs {name}, which is not installed"))
    );
}

#[test]
fn a_number_in_a_label_keeps_its_spelling() {
    assert_eq!(profile("match.labels.python = 3.10"), profile("match.labels = 'python=3.10'"));
}

#[test]
fn a_name_may_have_accents_in_either_form() {
    for name in ["caf\u{e9}", "cafe\u{301}"] {
        assert_eq!(config(&format!("[[profile]]\nname = '{name}'")).profiles[0].name, name);
    }
}
