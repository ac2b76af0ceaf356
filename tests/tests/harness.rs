//! Tests of the harness and its workloads. Those under `plain` need no engine, and run in the
//! guests too.

mod plain {
    use std::io::{Read, Write};
    use std::net::{TcpListener, UdpSocket};
    use std::path::Path;
    use std::process::Command;
    use std::{env, fs, panic, process};

    use serde_json::json;
    use sidecar_tests::*;

    #[test]
    fn a_cgroup_holds_freezes_and_ends_its_processes() {
        let cgroup = TestCgroup::new("sandbox");
        let shown = cgroup.run(&["read", "/proc/self/cgroup"]).success();
        assert!(shown.ends_with(&format!("0::{}", cgroup.relative_path())), "{shown}");

        cgroup.run(&["fork", "3"]).success();
        assert_eq!(cgroup.read("cgroup.procs").lines().count(), 3);
        cgroup.set_frozen(true);
        wait_until("the freeze", || cgroup.is_frozen());

        let leftovers = [cgroup.path().to_owned(), cgroup.files().write("a/b", "")];
        let failed = panic::catch_unwind(move || {
            let _cgroup = cgroup;
            panic::resume_unwind(Box::new("a failing test"))
        });
        assert!(failed.is_err());
        assert!(!leftovers.iter().any(|path| Path::new(path).exists()));
    }

    #[test]
    fn a_cgroup_limits_tasks() {
        TestCgroup::new("sandbox").run(&["fork", "forever"]).expect_code(libc::EAGAIN);
    }

    #[test]
    fn a_killed_test_leaves_nothing_behind() {
        if env::var_os("BE_THE_VICTIM").is_some() {
            let cgroup = TestCgroup::new("sandbox");
            let mut workload = cgroup.start(&["sleep", "900"]);
            println!("\nmade {} {}", cgroup.path(), cgroup.files().path().display());
            workload.wait();
            return;
        }
        let mut victim = Command::new(env::current_exe().unwrap())
            .args(["a_killed_test_leaves_nothing_behind", "--nocapture"])
            .env("BE_THE_VICTIM", "1")
            .start();
        let made = victim.wait_for_line("made ");
        let paths = || made.split(' ').skip(1).map(Path::new);
        assert!(paths().all(Path::exists));
        victim.signal(libc::SIGKILL);
        wait_until("the janitor", || !paths().any(Path::exists));
    }

    #[test]
    fn a_test_run_sweeps_what_is_abandoned_and_nothing_else() {
        let live = TestCgroup::new("sandbox");
        let name = format!("sidecar-test-abandoned-{}", process::id());
        let abandoned = [cgroup_root().join(&name), Path::new("/tmp").join(&name)];
        abandoned.iter().try_for_each(fs::create_dir).unwrap();

        let mut another_run = Command::new(env::current_exe().unwrap());
        another_run.arg("udp_connect_sends_nothing").run().success();
        wait_until("the sweep", || !abandoned.iter().any(|path| path.exists()));
        assert!(Path::new(live.path()).exists() && live.files().path().exists());
    }

    #[test]
    fn every_way_to_read_a_file_prints_it() {
        let cgroup = TestCgroup::new("sandbox");
        let file = cgroup.files().write("key", "secret");
        for via in ["via=open", "via=openat", "via=openat2", "via=uring"] {
            assert_eq!(cgroup.run(&["read", &file, via]).success(), "secret");
            let missing = cgroup.run(&["read", "/absent", via]).expect_code(libc::ENOENT);
            assert_eq!(missing.stdout, "read: errno 2\n");
        }
        assert_eq!(cgroup.command(workload32()).args(["read", &file]).run().success(), "secret");
        cgroup.command(workload32()).args(["unlink", &file]).run().success();
        cgroup.command(workload32()).args(["read", &file]).run().expect_code(libc::ENOENT);
    }

    #[test]
    fn file_steps_act_in_order() {
        let cgroup = TestCgroup::new("sandbox");
        let steps = format!(
            "chdir {} + create a one + link a b + rename b c + unlink a + symlink c d + read d \
             + truncate c + read d + try unlink a + write big 100000 + make-files many 50 \
             + open-files many 50 + remove-all many threads=4 + opens c 5 rate=100 \
             + deep 30 name-length=200 + create e two + read e",
            cgroup.files().path().display()
        );
        let printed = cgroup.run(&steps.split(' ').collect::<Vec<_>>()).success();
        assert_eq!(printed, "oneunlink: errno 2\ntwo");
        assert_eq!(fs::read_dir(cgroup.files().join("many")).unwrap().count(), 0);
        assert_eq!(fs::metadata(cgroup.files().join("big")).unwrap().len(), 100_000);
    }

    #[test]
    fn a_trigger_turns_steady_opens_flat_out() {
        let cgroup = TestCgroup::new("sandbox");
        let trigger = format!("flat-out-on={}", cgroup.files().join("go"));
        let mut opens = cgroup.start(&["opens", "/dev/null", "10000", "rate=10", &trigger]);
        cgroup.files().write("go", "");
        opens.wait().success();
    }

    #[test]
    fn raw_syscalls_count_their_failures() {
        let cgroup = TestCgroup::new("sandbox");
        let close = libc::SYS_close.to_string();
        assert_eq!(
            cgroup.run(&["syscall", &close, "7", "-1"]).success(),
            "syscall: 7 made, 7 failed"
        );
        cgroup.command(workload32()).args(["getppid", "7"]).run().success();
    }

    #[test]
    fn tcp_steps_reach_a_listener() {
        let cgroup = TestCgroup::new("sandbox");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let mapped = address.replace("127.0.0.1", "[::ffff:127.0.0.1]");
        for step in [&["tcp", &address][..], &["tcp", &mapped], &["tcp", &address, "via=uring"]] {
            let mut client = cgroup.start(&[step, &["send=3", "receive=2"]].concat());
            let mut stream = accept(&listener);
            stream.read_exact(&mut [0; 3]).unwrap();
            stream.write_all(b"ok").unwrap();
            assert_eq!(client.wait().success(), "tcp: sent 3, received 2");
        }
        cgroup.command(workload32()).args(["connect", &address]).run().success();
        accept(&listener);
    }

    #[test]
    fn udp_connect_sends_nothing() {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let steps = ["udp-connect", &address, "+", "udp", &address, "send=5"];
        TestCgroup::new("sandbox").run(&steps).success();
        socket.set_read_timeout(Some(wait_timeout())).unwrap();
        assert_eq!(socket.recv(&mut [0; 16]).unwrap(), 5);
    }

    #[test]
    fn the_machine_has_cgroup_v2_and_a_guest_also_lsm_and_a_disk() {
        let cgroup = TestCgroup::new("sandbox");
        assert_eq!(cgroup.read("cgroup.type"), "domain\n");
        if in_guest() {
            assert!(fs::read_to_string("/sys/kernel/security/lsm").unwrap().contains("bpf"));
            assert!(fs::read_to_string("/proc/filesystems").unwrap().contains("overlay"));
            cgroup.run(&["write", "/var/tmp/written", "1048576"]).success();
            assert!(cgroup.read("io.stat").contains("wbytes=1"), "{}", cgroup.read("io.stat"));
        }
    }

    #[test]
    fn metrics_are_parsed_with_their_escapes() {
        let metrics =
            Metrics::parse("# TYPE a counter\na{x=\"q\\\"},\\n\",y=\"1\"} 2\na{y=\"1\"} 3\nb 4\n");
        assert_eq!(metrics.sum("a", &[("y", "1")]), Some(5.0));
        assert_eq!(metrics.sum("a", &[("x", "q\"},\n")]), Some(2.0));
        assert_eq!(metrics.sum("b", &[]), Some(4.0));
        assert_eq!(metrics.sum("c", &[]), None);
    }

    #[test]
    fn records_are_found_by_a_pattern_across_files() {
        let daemon = Daemon::new();
        daemon.files().write("state/log/2.jsonl", "{\"seq\":3,\"a\":{\"b\":1}}\n{\"seq\":4,\"a");
        daemon
            .files()
            .write("state/log/1.jsonl", "{\"seq\":1,\"a\":{\"b\":1,\"c\":2}}\n{\"seq\":2}\n");
        let found = daemon.wait_for_records(2, json!({"a": {"b": 1}}));
        assert_eq!(found.iter().map(|record| &record["seq"]).collect::<Vec<_>>(), [1, 3]);
        assert!(daemon.run(&["--version"]).success().starts_with("sidecar "));
    }
}

mod engine {
    use std::fs;
    use std::net::SocketAddr;
    use std::path::Path;
    use std::time::Duration;

    use sidecar_tests::*;

    #[test]
    fn containers_run_limited_outlive_a_restart_and_end_with_the_engine() {
        let mut engine = Engine::start();
        let passwd = engine.container("once").run(&["workload32", "read", "/etc/passwd"]);
        assert!(passwd.success().starts_with("root:"));
        assert_eq!(engine.container("false").start(&["false"]).wait().code, 1);

        let container = engine.container("idle").idle();
        assert_eq!(container.inspect()["HostConfig"]["PidsLimit"], 512);
        engine.restart();
        assert_eq!(container.exec(&["echo", "alive"]).success(), "alive");
        engine.docker(&["pause", "idle"]).success();
        assert_eq!(container.state(), "paused");

        let cgroup = cgroup_root().join(&engine.cgroup_parent("containers")[1..]);
        let procs = fs::read_to_string(cgroup.join(&container.id).join("cgroup.procs")).unwrap();
        assert_eq!(procs.trim(), container.pid().to_string());
        let socket = engine.socket();
        drop(engine);
        assert!(!cgroup.exists() && !Path::new(&socket).exists());
    }

    #[test]
    fn containers_reach_servers_and_a_resolver_in_the_engines_network() {
        let engine = Engine::start();
        let record = format!("--host-record=api.test,{},{}", Engine::GATEWAY, Engine::GATEWAY_V6);
        let _resolver = engine.resolver(&[&record, "--cname=alias.test,api.test"]);
        let _server = engine.serve(&["listen-tcp", "[::]:80", "request=10", "reply=20"]);
        let container = engine.container("client").idle();
        let workload = |steps: String| {
            container.exec(&format!("workload {steps}").split(' ').collect::<Vec<_>>())
        };

        for server in [(Engine::GATEWAY, 80).into(), SocketAddr::from((Engine::GATEWAY_V6, 80))] {
            let counter = engine.count_packets(server);
            assert_eq!(counter.packets(), 0);
            let printed = workload(format!("tcp {server} send=10 receive=20 turns=3")).success();
            assert_eq!(printed, "tcp: sent 30, received 60");
            assert!(counter.packets() > 3);
        }

        let resolve = |name: &str, options: &str| {
            workload(format!("resolve {name} {}:53 connect=80 {options}", Engine::GATEWAY))
        };
        assert_eq!(resolve("alias.test", "via=udp").success(), "resolve: 172.30.0.1");
        assert_eq!(resolve("api.test", "via=tcp type=aaaa").success(), "resolve: fd00:5d::1");
        resolve("unknown.test", "via=udp").expect_code(libc::ENOENT);
        workload("packet-socket".to_owned()).success();
    }

    #[test]
    fn the_fault_proxy_fails_only_the_chosen_requests() {
        let engine = Engine::start();
        let proxy = FaultProxy::start(&engine);
        let container = engine.container("idle").idle();
        let pause =
            || engine.client().env("DOCKER_HOST", proxy.host()).args(["pause", "idle"]).start();

        proxy.fail("/pause", Fault::Status(409));
        assert!(pause().wait().expect_code(1).stderr.contains("injected"));
        proxy.fail("/pause", Fault::Silence);
        let mut unanswered = pause();
        wait_until("the second request", || proxy.requests("/pause") == 2);
        assert!(unanswered.wait_within(Duration::from_millis(200)).is_none());
        assert_eq!(container.state(), "running");

        proxy.heal();
        pause().wait().success();
        assert_eq!(container.state(), "paused");
    }
}
