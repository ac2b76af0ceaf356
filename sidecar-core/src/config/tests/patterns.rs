use super::*;
use crate::model::syscall::Syscall;

#[test]
fn paths_become_globs_over_whole_paths() {
    let cases = [
        ("curl", "**/curl"),
        ("*.pem", "**/*.pem"),
        ("**.pem", "**/*.pem"),
        (".ssh/**", "**/.ssh/**"),
        ("./.env", "**/.env"),
        ("*", "/**"),
        ("**", "/**"),
        ("/", "/**"),
        ("/*", "/*"),
        ("~", "/root/** /home/*/**"),
        ("~/x", "/root/x /home/*/x"),
        ("/a//b/./c/", "/a/b/c/**"),
        ("/a/**/**/", "/a/**"),
        ("/{a, b{1,2}}/{,x}y", "/a/y /a/xy /b1/y /b1/xy /b2/y /b2/xy"),
        ("{/a,b}", "/a **/b"),
        (r"/\{a,b\}[{,]\**", r"/\{a,b\}[{,]\**"),
    ];
    for (written, globs) in cases {
        let rule = rule(&format!("open = '{written}'"));
        let read: Vec<_> = paths(&rule).any.iter().map(|pattern| &*pattern.0).collect();
        assert_eq!(read.join(" "), globs, "{written}");
    }
}

#[test]
fn expanding_braces_keeps_a_globs_meaning() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = ["a", "b", "?", "[ab]", "{a,b}", "{a,b*a}", "{ab,{b,a/a}}", "a/b", "a*b"];
    for _ in 0..60 {
        let written: String = std::iter::once("/")
            .chain((0..random.usize(1..4)).map(|_| pieces[random.usize(..pieces.len())]))
            .collect();
        let rule = rule(&format!("open = '{written}'"));
        for _ in 0..10 {
            let path: String = std::iter::once("/")
                .chain((0..random.usize(1..4)).map(|_| ["a", "b", "a/a", "a/b"][random.usize(..4)]))
                .collect();
            assert_eq!(
                covers(&paths(&rule).any, &path),
                covers(&[PathPattern(written.clone())], &path),
                "{written} {path}"
            );
        }
    }
}

#[test]
fn endpoints_read_as_hosts_and_ports() {
    let cases = [
        ("connect = '*'", "* 0..=65535"),
        ("connect = '*:443'", "* 443..=443"),
        ("connect = ':8000-9000'", "* 8000..=9000"),
        ("connect = 'API.Example.com.'", "api.example.com 0..=65535"),
        ("connect = '*.example.com:{80,443}'", "*.example.com 80..=80, *.example.com 443..=443"),
        ("connect = '10.1.2.3/16:5432'", "10.1.0.0/16 5432..=5432"),
        ("connect = '127.0.0.1:*'", "127.0.0.1/32 0..=65535"),
        ("connect = '[::1]:80'", "::1/128 80..=80"),
        ("connect = '[fd00::/8]:443'", "fd00::/8 443..=443"),
        (
            "connect = ['fd00::/8', '[fd00::1]', 'fd00::1:80']",
            "fd00::/8 0..=65535, fd00::1/128 0..=65535, fd00::1:80/128 0..=65535",
        ),
        ("connect = '[::ffff:10.0.0.0/104]:1'", "10.0.0.0/8 1..=1"),
        ("connect = 'localhost:1'", "127.0.0.0/8 1..=1, ::1/128 1..=1"),
        ("connect = '@p:1'", "@p 1..=1"),
        ("connect = '@sandboxes:1'", "@sandboxes 1..=1"),
        ("listen = [8080, '1-1023']", "* 8080..=8080, * 1..=1023"),
    ];
    for (keys, expected) in cases {
        let Target::Endpoints(patterns) = rule(keys).target else { panic!("{keys}") };
        let shown = patterns.any.into_iter().map(|EndpointPattern { host, ports }| match host {
            Host::Any => format!("* {ports:?}"),
            Host::Network(network) => format!("{network} {ports:?}"),
            Host::Name(name) => format!("{} {ports:?}", name.0),
            Host::Profile(name) => format!("@{name} {ports:?}"),
            Host::Sandboxes => format!("@sandboxes {ports:?}"),
        });
        assert_eq!(shown.collect::<Vec<_>>().join(", "), expected);
    }
}

#[test]
fn a_wildcard_domain_leaves_out_the_domain_itself() {
    let names =
        ["api.github.com", "a.b.github.com", "github.com", "notgithub.com", "a.github.com.example"];
    assert_eq!(
        names.map(|name| NamePattern("*.github.com".into()).matches(name)),
        [true, true, false, false, false]
    );
    assert_eq!(
        ["aba", "abba", "a"].map(|name| NamePattern("a*b*ba".into()).matches(name)),
        [false, true, false]
    );
}

#[test]
fn syscall_globs_cover_calls_but_not_uses() {
    let Target::Syscalls(calls) =
        rule("syscall = '*'\nexcept = ['io_uring_*', 'MMAP2', 'mmap', 'socket:packet']").target
    else {
        panic!()
    };
    assert_eq!(calls.any, Syscall::all().collect::<Vec<_>>());
    let except: Vec<_> = calls.except.iter().map(|call| call.name()).collect();
    assert_eq!(
        except,
        ["mmap", "io_uring_setup", "io_uring_enter", "io_uring_register", "socket:packet"]
    );
}
