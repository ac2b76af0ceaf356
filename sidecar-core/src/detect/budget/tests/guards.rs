use super::*;
use Signal::*;

/// Runs for `ticks`, writing `written` bytes in each while free space falls by `fall`.
fn write(sandbox: &mut Sandbox, ticks: u64, written: u64, fall: i64) -> Vec<String> {
    sandbox.run_with(ticks, &[(DiskWritten, written as f64)], |_, now| {
        now.room.disk_free = now.room.disk_free.map(|free| free.saturating_add_signed(-fall));
    })
}

fn with_room(change: impl FnOnce(&mut Room)) -> Sandbox {
    let mut sandbox = Sandbox::new("");
    change(&mut sandbox.resources.room);
    sandbox.run(1, &[]);
    sandbox
}

#[test]
fn ordinary_agent_work_in_a_tight_container_is_quiet() {
    let mut sandbox = with_room(|room| {
        (room.memory_limit, room.task_limit, room.disk_free) =
            (Some(256 * MIB), Some(64), Some(GIB));
    });
    let shell_loop =
        sandbox.run_with(1200, &[(Forks, 930.0), (Opens, 4000.0), (Cpu, 1.0)], |_, now| {
            now.tasks = Some(27)
        });
    let sqlite = sandbox.run(
        3600,
        &[(Syscalls, 460_000.0), (FileCalls, 400_000.0), (Cpu, 1.0), (DiskWritten, 50e6)],
    );
    let unpacking = write(&mut sandbox, 2, 150 * MIB, 150 * MIB as i64);
    let numerical_job = sandbox.run(280, &[(Cpu, 1.0)]);
    assert_eq!([shell_loop, sqlite, unpacking, numerical_job].concat(), QUIET);
}

#[test]
fn a_spinning_core_warns_and_then_trips_despite_short_lulls() {
    let mut sandbox = Sandbox::new("");
    assert_eq!(sandbox.run(400, &[(Cpu, 1.0)]), ["300 warning guard.busy"]);
    sandbox.run(5, &[(Cpu, 0.4)]);
    assert_eq!(sandbox.run(600, &[(Cpu, 1.0)]), ["500 critical guard.busy"]);
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.run(299, &[(Cpu, 1.0)]), QUIET);
}

#[test]
fn a_long_job_that_prints_its_progress_is_not_spinning() {
    let mut sandbox = Sandbox::new("");
    for _ in 0..10 {
        assert_eq!(
            [sandbox.run(200, &[(Cpu, 4.0)]), sandbox.run(1, &[(Cpu, 4.0), (FileCalls, 1.0)])]
                .concat(),
            QUIET
        );
    }
}

#[test]
fn limits_replace_their_guards_and_default_rules_switches_them_off() {
    let mut without_defaults = Sandbox::new("");
    without_defaults.profile.default_rules = false;
    assert_eq!(without_defaults.ceiling(), u64::MAX);
    let generous =
        Sandbox::new("memory = '1t'\ntasks = 99999\ncpu_time = '9h'\ndisk_written = '9t'");
    let criticals = [Sandbox::new(""), without_defaults, generous].map(|mut sandbox| {
        sandbox.resources.room.memory_limit = Some(1000 * MIB);
        sandbox.run_with(1000, &[(Cpu, 1.0)], |tick, now| {
            (now.memory, now.tasks) = (Some(tick * MIB), Some(tick * 9))
        });
        write(&mut sandbox, 30, GIB, GIB as i64);
        sandbox.findings.iter().filter(|finding| finding.level == Level::Critical).count()
    });
    assert_eq!(criticals, [4, 0, 0]);
}

#[test]
fn a_leak_trips_before_the_cgroups_limit_and_again_after_a_resume() {
    let mut sandbox = with_room(|room| room.memory_limit = Some(1000 * MIB));
    assert_eq!(
        sandbox.hold(&[700, 770, 840, 910]),
        ["3 warning guard.memory", "4 critical guard.memory"]
    );
    assert_eq!(
        sandbox.last_words(),
        "held 910 MiB of memory and rising; expected under 90% of its cgroup's limit of 1,000 MiB"
    );
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.hold(&[910, 925, 940, 950, 965]), ["5 critical guard.memory"]);
}

#[test]
fn a_big_job_that_stands_still_only_warns_until_it_creeps() {
    let mut sandbox = with_room(|room| room.memory_limit = Some(1000 * MIB));
    assert_eq!(sandbox.hold(&[40, 40, 905, 940, 940, 941, 938, 942]), ["3 warning guard.memory"]);
    assert_eq!(sandbox.hold(&(943..970).collect::<Vec<_>>()), ["16 critical guard.memory"]);
}

#[test]
fn only_the_sandbox_that_exhausts_the_host_is_blamed() {
    let shortage = |held: fn(u64) -> u64| {
        Sandbox::new("").run_with(120, &[], |tick, now| {
            now.room.host_memory_available = Some((12_000 - tick * 100) * MIB);
            now.memory = Some(held(tick) * MIB);
        })
    };
    assert_eq!(shortage(|tick| tick * 100), ["112 critical guard.memory"]);
    assert_eq!(shortage(|tick| tick * 5), QUIET);
    assert_eq!(shortage(|_| 6000), QUIET);
}

#[test]
fn tasks_trip_past_four_fifths_of_the_pid_limit() {
    let mut sandbox = with_room(|room| room.task_limit = Some(100));
    assert_eq!(sandbox.ceiling(), 80);
    assert_eq!(sandbox.fork(&[80, 81, 90]), ["2 critical guard.tasks"]);
    assert_eq!(
        sandbox.last_words(),
        "had 81 live tasks; expected at most 80% of its pid limit of 100"
    );
    sandbox.budget.renew_allowances();
    assert_eq!(sandbox.ceiling(), 95);
    assert_eq!(with_room(|room| room.task_limit = Some(2)).ceiling(), 2);
}

#[test]
fn thousands_of_tasks_trip_only_while_rising() {
    let rising = Sandbox::new("").fork(&[3, 700, 1400, 2100]);
    assert_eq!(rising, ["3 warning guard.tasks", "4 critical guard.tasks"]);
    assert_eq!(Sandbox::new("").fork(&[3, 3, 2500, 2500, 2501, 2500]), ["3 warning guard.tasks"]);
    assert_eq!(Sandbox::new("").fork(&[3, 5000]), ["2 critical guard.tasks"]);
    assert_eq!(Sandbox::new("").fork(&[5000, 5010, 5000]), ["1 warning guard.tasks"]);
}

#[test]
fn disk_growth_warns_and_trips_and_starts_again_on_resume() {
    let mut sandbox = with_room(|_| {});
    assert_eq!(
        write(&mut sandbox, 25, GIB, GIB as i64),
        ["5 warning guard.disk", "20 critical guard.disk"]
    );
    sandbox.budget.renew_allowances();
    assert_eq!(write(&mut sandbox, 4, GIB, GIB as i64), QUIET);
}

#[test]
fn builds_that_clean_up_and_a_neighbours_writes_are_not_growth() {
    let mut sandbox = with_room(|_| {});
    for _ in 0..30 {
        let build = write(&mut sandbox, 3, GIB, GIB as i64);
        assert_eq!([build, write(&mut sandbox, 1, 0, -3 * GIB as i64)].concat(), QUIET);
    }
    assert_eq!(write(&mut sandbox, 499, 1000, GIB as i64), QUIET);
}

#[test]
fn writes_from_before_the_sandbox_was_found_are_not_growth() {
    let mut sandbox = Sandbox::new("");
    (sandbox.resources.disk_written, sandbox.resources.room.disk_free) = (Some(90 * GIB), None);
    assert_eq!(sandbox.run(5, &[]), QUIET);
    assert_eq!(write(&mut sandbox, 25, GIB, 0), ["6 warning guard.disk", "21 critical guard.disk"]);
}

#[test]
fn a_disk_under_half_a_minute_from_full_trips() {
    let mut sandbox = with_room(|room| room.disk_free = Some(4000 * MIB));
    assert_eq!(write(&mut sandbox, 11, 100 * MIB, 100 * MIB as i64), ["11 critical guard.disk"]);
    sandbox.budget.renew_allowances();
    assert_eq!(write(&mut sandbox, 20, 100 * MIB, 100 * MIB as i64), ["15 critical guard.disk"]);
}

#[test]
fn spinning_is_evaluated_against_a_quota_of_under_a_core() {
    let spin = |quota, cores| with_room(|room| room.cpu_quota = quota).run(900, &[(Cpu, cores)]);
    let both = ["300 warning guard.busy", "900 critical guard.busy"];
    assert_eq!(spin(Some(0.5), 0.49), both);
    assert_eq!(spin(Some(0.01), 0.01), both);
    assert_eq!(spin(Some(4.0), 1.0), both);
    assert_eq!([spin(Some(0.5), 0.3), spin(Some(4.0), 0.5), spin(None, 0.5)].concat(), QUIET);
}

#[test]
fn a_loop_that_waits_for_a_core_spins_and_a_timer_that_waits_does_not() {
    let run = |cores, waiting: f64| {
        Sandbox::new("").run_with(301, &[(Cpu, cores)], |tick, now| {
            now.cpu_wait = Some(Duration::from_secs_f64(waiting * tick as f64));
        })
    };
    assert_eq!(run(0.25, 0.75), ["301 warning guard.busy"]);
    assert_eq!([run(0.25, 0.3), run(0.005, 0.95)].concat(), QUIET);
    let mut one_of_ten = with_room(|room| room.cpu_quota = Some(0.1));
    let found = one_of_ten.run_with(301, &[(Cpu, 0.01)], |tick, now| {
        now.cpu_wait = Some(Duration::from_millis(990 * tick));
    });
    assert_eq!(found, ["301 warning guard.busy"]);
}

#[test]
fn a_loop_under_a_tiny_quota_is_not_idle_and_an_idle_gvisor_does_not_spin() {
    let mut sandbox = Sandbox::new("idle = '5s'");
    sandbox.resources.room.cpu_quota = Some(0.01);
    assert_eq!(sandbox.run(20, &[(Cpu, 0.01)]), QUIET);
    let mut gvisor = with_room(|room| room.cpu_quota = Some(0.05));
    gvisor.budget.set_runtime(RuntimeProperties::of(Some(Runtime::Gvisor)));
    assert_eq!(gvisor.run(1000, &[(Cpu, 0.05)]), QUIET);
}

#[test]
fn each_filesystem_is_evaluated_by_its_own_free_space() {
    let mut sandbox = with_room(|room| {
        (room.disk_free, room.other_disks_free[0]) = (Some(MIB), Some(500 * GIB));
    });
    let found = sandbox.run_with(20, &[(DiskWritten, GIB as f64)], |tick, now| {
        now.room.other_disks_free[0] = Some((500 - tick) * GIB);
    });
    assert_eq!(found, ["5 warning guard.disk", "20 critical guard.disk"]);
}

#[test]
fn a_filling_disk_trips_though_its_free_space_falls_only_every_five_seconds() {
    let mut sandbox = with_room(|room| room.disk_free = Some(4000 * MIB));
    let found = sandbox.run_with(25, &[(DiskWritten, 100.0 * MIB as f64)], |tick, now| {
        now.room.disk_free = Some((4000 - tick / 5 * 500) * MIB);
    });
    assert_eq!(found, ["20 critical guard.disk"]);
}

#[test]
fn writes_beside_a_filesystem_whose_space_is_unknown_warn_and_do_not_trip() {
    let mut sandbox = Sandbox::new("");
    sandbox.resources.room.has_unread_space = true;
    assert_eq!(write(&mut sandbox, 30, GIB, 0), ["1 info guard.disk", "6 warning guard.disk"]);
    assert_eq!(sandbox.budget.shortfalls().collect::<Vec<_>>(), [Guard::Disk.name()]);
    sandbox.resources.room.disk_free = None;
    assert_eq!(sandbox.run(5, &[]), QUIET);
}

#[test]
fn the_disk_guard_says_once_that_writes_are_not_counted() {
    let mut sandbox = Sandbox::new("");
    (sandbox.resources.disk_written, sandbox.absent) = (None, vec![DiskWritten]);
    assert_eq!(sandbox.run(100, &[]), ["1 info guard.disk"]);
    assert!(sandbox.last_words().starts_with("has disk writes that its host does not count"));
}
