use super::*;
use Signal::*;

#[test]
fn a_total_fires_once_and_starts_again_on_resume() {
    let cases = [
        ("cpu_time = '10s'", (Cpu, 1.0), "cpu_time", "used 11s of CPU time; expected at most 10s"),
        (
            "disk_written = '10m'",
            (DiskWritten, MIB as f64),
            "disk_written",
            "wrote 11 MiB to disk; expected at most 10 MiB",
        ),
        (
            "bytes_sent = '10k'",
            (BytesOut, 1024.0),
            "bytes_sent",
            "sent 11 KiB; expected at most 10 KiB",
        ),
        ("requests = 20", (Requests, 2.0), "requests", "made 22 requests; expected at most 20"),
        ("lifetime = 10", (Syscalls, 1.0), "lifetime", "ran for 11s; expected at most 10s"),
    ];
    for (limit, rate, name, words) in cases {
        let mut sandbox = Sandbox::new(limit);
        for _ in 0..2 {
            assert_eq!(sandbox.run(30, &[rate]), [format!("11 critical limit.{name}")]);
            assert_eq!(sandbox.last_words(), format!("{words}, its profile's limit"));
            sandbox.budget.renew_allowances();
        }
    }
}

#[test]
fn a_resume_for_another_reason_does_not_lengthen_a_life() {
    let mut sandbox = Sandbox::new("lifetime = 10");
    sandbox.run(8, &[]);
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.run(8, &[]), ["3 critical limit.lifetime"]);
}

#[test]
fn use_from_before_the_sandbox_was_found_counts() {
    let mut sandbox = Sandbox::new("lifetime = '1h'\ncpu_time = '1m'");
    sandbox.budget = Budget::with_age(Duration::from_secs(3598));
    sandbox.resources.cpu = Some(Duration::from_secs(61));
    assert_eq!(sandbox.run(5, &[]), ["1 critical limit.cpu_time", "3 critical limit.lifetime"]);
}

#[test]
fn a_long_tick_counts_for_all_its_time() {
    let mut sandbox = Sandbox::new("bytes_sent = 1000\nlifetime = 25");
    sandbox.span = Duration::from_secs(10);
    assert_eq!(
        sandbox.run(3, &[(BytesOut, 60.0)]),
        ["2 critical limit.bytes_sent", "3 critical limit.lifetime"]
    );
}

#[test]
fn a_limit_that_a_reload_raises_can_fire_again() {
    let mut sandbox = Sandbox::new("lifetime = 2");
    assert_eq!(sandbox.run(4, &[]), ["3 critical limit.lifetime"]);
    sandbox.profile.limits.lifetime = Some(Duration::from_secs(7));
    assert_eq!(sandbox.run(9, &[]), ["4 critical limit.lifetime"]);
}

#[test]
fn memory_that_hovers_at_its_limit_fires_once_until_it_has_come_down() {
    let found = Sandbox::new("memory = '100m'").hold(&[100, 101, 99, 101, 50, 101]);
    assert_eq!(found, ["2 critical limit.memory", "6 critical limit.memory"]);
}

#[test]
fn a_resumed_gauge_may_grow_a_little_until_it_has_come_down() {
    let mut sandbox = Sandbox::new("memory = '100m'");
    sandbox.hold(&[200]);
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.hold(&[200, 219, 221]), ["3 critical limit.memory"]);
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.hold(&[221, 80, 101]), ["3 critical limit.memory"]);
}

#[test]
fn a_resume_makes_room_for_what_was_held_under_the_last_daemon() {
    let limits = "memory = '100m'\ntasks = 50";
    let (mut before, mut after) = (Sandbox::new(limits), Sandbox::new(limits));
    before.hold(&[200]);
    before.budget.tasks_passed(&before.profile, &before.resources.room, 51);
    let saved = serde_json::to_string(&before.budget.allowances()).unwrap();
    after.budget.restore(&serde_json::from_str(&saved).unwrap());
    after.budget.renew_allowances();
    assert_eq!(after.ceiling(), 57);
    assert_eq!(after.hold(&[200, 219, 221]), ["3 critical limit.memory"]);
}

#[test]
fn bandwidth_lets_a_burst_by_and_counts_both_ways() {
    let mut sandbox = Sandbox::new("bandwidth = '1MB/s'");
    assert_eq!(sandbox.run(1, &[(BytesIn, 4.0 * MIB as f64)]), QUIET);
    assert_eq!(sandbox.run(5, &[]), QUIET);
    assert_eq!(sandbox.run(60, &[(BytesIn, MIB as f64)]), QUIET);
    sandbox.run(5, &[]);
    let both = [(BytesIn, MIB as f64), (BytesOut, MIB as f64)];
    for _ in 0..2 {
        assert_eq!(sandbox.run(20, &both), ["3 critical limit.bandwidth"]);
        sandbox.budget.renew_allowances();
    }
}

#[test]
fn timer_wake_ups_are_idle() {
    let mut sandbox = Sandbox::new("idle = '30s'");
    for _ in 0..2 {
        let timers = [(Syscalls, 300.0), (FileCalls, 2.0), (Cpu, 0.004)];
        assert_eq!(sandbox.run(90, &timers), ["30 critical limit.idle"]);
        sandbox.budget.renew_allowances();
    }
}

#[test]
fn gvisors_own_ticking_and_its_networks_chatter_are_idle() {
    let mut sandbox = Sandbox::new("idle = '30s'");
    assert_eq!(sandbox.run(60, &[(Cpu, 0.06)]), QUIET);
    sandbox.budget.set_runtime(RuntimeProperties::of(Some(Runtime::Gvisor)));
    assert_eq!(sandbox.run(60, &[(Cpu, 0.3)]), QUIET);
    assert_eq!(sandbox.run(60, &[(BytesIn, 70.0), (FileCalls, 1.0)]), QUIET);
    assert_eq!(sandbox.run(60, &[(Cpu, 0.06), (BytesIn, 70.0)]), ["30 critical limit.idle"]);
}

#[test]
fn a_shell_loop_of_sleep_a_request_and_a_computation_are_work() {
    for work in [(Execs, 1.0), (BytesIn, 80.0), (Cpu, 0.3), (FileCalls, 500.0)] {
        let mut sandbox = Sandbox::new("idle = '30s'");
        for _ in 0..5 {
            assert_eq!([sandbox.run(20, &[]), sandbox.run(1, &[work])].concat(), QUIET);
        }
    }
}

#[test]
fn each_limit_that_cannot_be_measured_warns_once_and_never_trips() {
    let mut sandbox = Sandbox::new(
        "memory = 1\ntasks = 1\ncpu_time = 1\ndisk_written = 1\nbytes_sent = 1\nbandwidth = 1\nidle = 1",
    );
    sandbox.resources = Resources::default();
    sandbox.absent = Signal::ALL.to_vec();
    let names = ["memory", "tasks", "cpu_time", "disk_written", "bytes_sent", "bandwidth", "idle"];
    assert_eq!(sandbox.run(60, &[]), names.map(|name| format!("1 warning limit.{name}")));
    assert!(sandbox.last_words().starts_with("has a limit on idle that cannot be held"));
}

#[test]
fn a_sandbox_that_ends_during_its_first_sample_is_not_taken_for_unmeasurable() {
    let mut sandbox = Sandbox::new("memory = 1\ntasks = 1\ndisk_written = 1");
    let cpu = sandbox.resources.cpu;
    sandbox.resources = Resources { cpu, is_vacant: true, ..Resources::default() };
    sandbox.absent = Signal::ALL.to_vec();
    assert_eq!(sandbox.run(2, &[]), QUIET);
}

#[test]
fn one_lost_reading_is_not_blindness_but_three_are() {
    let found = Sandbox::new("memory = '1g'")
        .run_with(9, &[], |tick, now| now.memory = matches!(tick, 1 | 3).then_some(MIB));
    assert_eq!(found, ["6 warning limit.memory"]);
}

#[test]
fn the_kernels_word_on_tasks_is_not_repeated_and_a_resume_raises_the_ceiling() {
    let mut sandbox = Sandbox::new("tasks = 50");
    assert_eq!(sandbox.ceiling(), 50);
    let finding = sandbox.budget.tasks_passed(&sandbox.profile, &sandbox.resources.room, 51);
    assert_eq!((finding.cause.name(), &*finding.seen), ("limit.tasks", "had 51 live tasks"));
    assert_eq!(sandbox.fork(&[52]), QUIET);
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.ceiling(), 58);
    assert_eq!(sandbox.fork(&[52, 58, 10]), QUIET);
    assert_eq!(sandbox.ceiling(), 50);
}

#[test]
fn bytes_sent_before_a_pause_are_not_charged_to_the_fresh_allowance() {
    let mut sandbox = Sandbox::new("bytes_sent = 1000");
    let left = |sandbox: &Sandbox| sandbox.budget.bytes_left(&sandbox.profile);
    sandbox.run(1, &[(BytesOut, 300.0)]);
    assert_eq!(left(&sandbox), Some(700));
    assert_eq!(sandbox.budget.bytes_passed(&sandbox.profile).level, Level::Critical);
    assert_eq!(left(&sandbox), Some(0));
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.run(1, &[(BytesOut, 700.0)]), QUIET);
    assert_eq!(left(&sandbox), Some(1000));
    assert_eq!(sandbox.run(3, &[(BytesOut, 400.0)]), ["3 critical limit.bytes_sent"]);
    assert_eq!(left(&Sandbox::new("")), None);
}

#[test]
fn the_kernels_word_on_bytes_is_not_repeated() {
    let mut sandbox = Sandbox::new("bytes_sent = 1000");
    sandbox.budget.bytes_passed(&sandbox.profile);
    assert_eq!(sandbox.run(3, &[(BytesOut, 600.0)]), QUIET);
}
