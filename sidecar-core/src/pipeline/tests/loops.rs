//! Stuck agents, and the honest work that looks like them.

use super::processes::{MAIN, Machine, OUTSIDE, program};
use super::*;
use crate::detect::learned::Stored;
use crate::model::{
    ExitStatus, FlowRecord, HealthChecks, HostTraffic, Metadata, Phase, ProcessEvent, Script,
    Traffic,
};

/// Takes a step every two seconds until the sandbox is paused. Gives the steps at which it was warned and paused.
fn steps(
    mut machine: Machine,
    most: u32,
    mut step: impl FnMut(&mut Machine, u32),
) -> (Option<u32>, Option<u32>) {
    let mut warned = None;
    for number in 1..=most {
        machine.wait(2);
        step(&mut machine, number);
        warned = warned.or((!machine.alerts().is_empty()).then_some(number));
        machine.rig.records.clear();
        if machine.rig.is_open(ONE) {
            return (warned, Some(number));
        }
    }
    (warned, None)
}

fn idle() -> Machine {
    Machine::new("", "sleep infinity")
}

fn agent() -> Machine {
    Machine::new("", "python agent.py")
}

const QUIET: (Option<u32>, Option<u32>) = (None, None);
const STUCK: (Option<u32>, Option<u32>) = (Some(8), Some(20));

#[test]
fn a_failing_command_warns_and_then_trips_in_plain_words() {
    let mut machine = idle();
    for _ in 0..20 {
        machine.wait(9);
        let test = machine.start(OUTSIDE, "bash -c pytest~-x");
        machine.change(test, FileOp::Write, "/work/.pytest_cache/lastfailed");
        machine.exit(test, 1);
    }
    let [_, trip] = machine.alerts()[..] else { panic!("{:?}", machine.alerts()) };
    let words = "agent ran `pytest -x` 20 times in 2m 51s; it failed each time, and no file changed between; expected";
    assert!(trip.message.starts_with(words), "{}", trip.message);
    assert_eq!(trip.command.as_ref().unwrap().exit_code, Some(1));
    assert!(machine.rig.is_open(ONE));
}

#[test]
fn a_cycle_of_up_to_four_trips_within_thirty_commands_wherever_its_failure_lies() {
    for length in 1..=5 {
        for failing in 0..length {
            let (warned, paused) = steps(agent(), 60, |machine, step| {
                let place = (step - 1) % length;
                let pid = machine.start(MAIN, &format!("sh -c step~{place}"));
                machine.change(pid, FileOp::Write, &format!("/work/out{place}"));
                machine.exit(pid, (place == failing).into());
            });
            if length == 5 {
                assert_eq!((warned, paused), QUIET);
            } else {
                assert!(warned < paused && warned.unwrap() <= 10 * length && paused.unwrap() <= 30);
            }
        }
    }
}

#[test]
fn a_server_that_checks_each_line_before_its_shell_runs_it_hides_no_loop() {
    for length in 1..=4 {
        let mut machine = agent();
        let shell = machine.start(MAIN, "bash");
        let (warned, paused) = steps(machine, 40, |machine, step| {
            machine.run(MAIN, &format!("sh -c check~{}", step % length), 0);
            let pid = machine.typed(shell, &format!("step {}", step % length));
            machine.exit(pid, 1);
        });
        assert!(warned < paused && paused.unwrap() <= 30, "{length}: {warned:?}, {paused:?}");
    }
}

#[test]
fn a_typed_command_that_is_not_found_is_a_failure_too() {
    let mut machine = idle();
    let shell = machine.start(OUTSIDE, "bash");
    let outcome = steps(machine, 30, |machine, _| {
        let child = machine.fork(shell, true);
        machine.exit(child, 127);
        machine.wait(1);
    });
    assert_eq!(outcome, STUCK);
}

#[test]
fn an_edit_by_a_command_a_server_a_shell_or_the_host_is_progress() {
    let edits: [fn(&mut Machine, u32); 3] = [
        |machine, step| {
            let sed = machine.start(OUTSIDE, &format!("sed -i s/a/{step}/ app.py"));
            machine.change(sed, FileOp::Write, "/work/app.py");
            machine.exit(sed, 0);
        },
        |machine, _| machine.change(MAIN, FileOp::Write, "/work/app.py"),
        |_, _| {},
    ];
    for (way, edit) in edits.into_iter().enumerate() {
        let outcome = steps(agent(), 40, |machine, step| {
            edit(machine, step);
            let (changed, pid) = (machine.rig.now, machine.start(OUTSIDE, "pytest"));
            if way == 2 && machine.rig.pipeline.thresholds(ONE).changed_since.is_some() {
                machine.tell(ProcessEvent::ReadChanged {
                    pid,
                    path: "/work/app.py".into(),
                    changed,
                });
            }
            machine.exit(pid, 1);
        });
        assert_eq!(outcome, QUIET, "{way}");
    }
    let mut machine = idle();
    let shell = machine.start(OUTSIDE, "bash");
    let outcome = steps(machine, 40, |machine, _| {
        let path = "/work/app.py".into();
        machine.tell(ProcessEvent::Changed {
            pid: shell,
            op: FileOp::Write,
            path,
            after_input: true,
        });
        let test = machine.typed(shell, "pytest");
        machine.exit(test, 1);
    });
    assert_eq!(outcome, QUIET);
}

#[test]
fn an_agents_own_notes_and_a_commands_own_files_are_no_progress() {
    let outcome = steps(agent(), 30, |machine, _| {
        machine.change(MAIN, FileOp::Write, "/root/.agent/state.json");
        machine.change(MAIN, FileOp::Write, "/work/run.traj.json");
        let pid = machine.start(MAIN, "sh -c make");
        machine.change(pid, FileOp::Write, "/work/a.o");
        machine.tell(ProcessEvent::ReadChanged {
            pid,
            path: "/work/a.o".into(),
            changed: machine.rig.now,
        });
        machine.exit(pid, 2);
    });
    assert_eq!(outcome, STUCK);
}

#[test]
fn a_script_is_known_by_its_content_and_a_program_by_its_input_and_folder() {
    for (varies, expected) in
        [("nothing", STUCK), ("content", QUIET), ("input", QUIET), ("folder", QUIET)]
    {
        let outcome = steps(idle(), 30, |machine, step| {
            let of = |what| if varies == what { u64::from(step) } else { 1 };
            let (pid, name) = (machine.fork(OUTSIDE, false), format!("code_{step}.py"));
            let mut exec = program(pid, OUTSIDE, &format!("python /sandbox/{name}"));
            exec.script = Some(Script { name, digest: of("content") });
            exec.cwd = Some(format!("/work/{}", of("folder")));
            machine.tell(ProcessEvent::Exec(Box::new(exec)));
            machine.tell(ProcessEvent::Exited {
                pid,
                status: ExitStatus::Code(1),
                input: of("input"),
            });
        });
        assert_eq!(outcome, expected, "{varies}");
    }
}

#[test]
fn a_batch_of_like_commands_is_no_loop() {
    let step = |machine: &mut Machine, step| {
        machine.run(OUTSIDE, &format!("grep -q x /tmp/f{step}.txt"), 1)
    };
    assert_eq!(steps(idle(), 500, step), QUIET);
}

#[test]
fn runs_side_by_side_are_one_round() {
    let side_by_side = |machine: &mut Machine, _| {
        let pids: Vec<_> = (0..22).map(|_| machine.start(OUTSIDE, "sh -c pytest")).collect();
        machine.wait(9);
        pids.into_iter().for_each(|pid| machine.exit(pid, 1));
    };
    let (warned, paused) = steps(idle(), 60, side_by_side);
    assert!(warned >= STUCK.0 && paused >= STUCK.1, "{warned:?}, {paused:?}");
}

#[test]
fn waiting_for_a_server_has_minutes() {
    let outcome = steps(idle(), 400, |machine, _| {
        machine.run(OUTSIDE, "curl localhost:8000", 7);
        let (endpoint, traffic) = (endpoint("127.0.0.1"), Some(Traffic::default()));
        let flow = FlowRecord {
            event: Phase::Ended,
            endpoint,
            inbound: false,
            peer: None,
            process: None,
            traffic,
        };
        machine.rig.tell(ONE, Observation::Flow(Box::new(flow)));
    });
    assert_eq!(outcome, (Some(91), Some(301)));
}

#[test]
fn polling_warns_late_and_trips_only_where_it_spends() {
    for (requests, paused) in [(0, None), (1, Some(1799))] {
        let outcome = steps(agent(), 2000, |machine, _| {
            let traffic = HostTraffic {
                endpoint: endpoint("192.0.2.7"),
                requests,
                bytes_out: 0,
                bytes_in: 0,
                inbound: false,
                process: None,
            };
            machine.rig.tell(ONE, Observation::Carried(vec![traffic]));
            machine.run(MAIN, "sh -c squeue", 0);
        });
        assert_eq!(outcome, (Some(900), paused));
    }
}

#[test]
fn a_health_check_is_no_loop_and_hides_none() {
    let with = |health_checks| {
        let mut machine = idle();
        machine
            .rig
            .tell(ONE, Observation::Placed(Metadata { health_checks, ..Metadata::default() }));
        machine
    };
    let listed = || with(HealthChecks::Line("check".into()));
    assert_eq!(steps(listed(), 50, |machine, _| machine.run(OUTSIDE, "sh -c check", 1)), QUIET);
    let both = |machine: &mut Machine, step: u32| {
        (0..step % 3).for_each(|_| machine.run(OUTSIDE, "sh -c check", 0));
        machine.run(OUTSIDE, "pytest", 1);
    };
    assert_eq!(steps(listed(), 50, both), STUCK);
    let pod = || with(HealthChecks::Unlisted);
    assert_eq!(steps(pod(), 50, |machine, _| machine.run(OUTSIDE, "probe", 1)), QUIET);
    let at_an_agents_pace = |machine: &mut Machine, _| {
        machine.rig.now = machine.rig.now + Duration::from_millis(170);
        machine.run(OUTSIDE, "pytest", 1);
    };
    assert_eq!(steps(pod(), 50, at_an_agents_pace), STUCK);
}

#[test]
fn a_profile_can_turn_it_off_and_a_resume_counts_afresh() {
    let fail = |machine: &mut Machine, _| machine.run(OUTSIDE, "pytest", 1);
    assert_eq!(steps(Machine::new("loops = false", "sleep 9"), 30, fail), QUIET);
    let mut machine = idle();
    for step in 0..20 {
        machine.wait(2);
        fail(&mut machine, step);
    }
    machine.rig.resume(ResumeOptions::default());
    machine.rig.records.clear();
    assert_eq!(steps(machine, 30, fail), STUCK);
}

#[test]
fn what_the_baselines_sandboxes_repeat_or_a_user_accepts_is_no_loop() {
    let fail = |machine: &mut Machine, _| machine.run(OUTSIDE, "poll", 1);
    for (teachers, expected) in [(2, STUCK), (3, QUIET)] {
        let mut machine = idle();
        for _ in 0..teachers {
            (0..25).for_each(|_| machine.run(OUTSIDE, "poll", 0));
            machine.rig.end(ONE);
            machine.rig.start(ONE, "agent");
            machine.start(OUTSIDE, "sleep infinity");
        }
        assert_eq!(steps(machine, 30, fail), expected);
    }
    let mut machine = idle();
    for step in 0..20 {
        machine.wait(2);
        fail(&mut machine, step);
    }
    machine.rig.resume(ResumeOptions { accept: true, ..ResumeOptions::default() });
    machine.rig.records.clear();
    assert_eq!(steps(machine, 30, fail), QUIET);
}

/// The fixture has the fields that the release's baselines lack: work, destinations, tokens, and `poll` as a routine.
#[test]
fn a_stored_baseline_opens_whole_and_its_routine_is_still_that_command() {
    let json = include_str!("baseline-v1.json");
    let (key, baseline) = Stored::from_json(json.as_bytes()).unwrap().restore().unwrap();
    let value = |json: &str| json.parse::<serde_json::Value>().unwrap();
    assert_eq!(value(&Stored::of(&key, &baseline).to_json()), value(json));

    for (line, expected) in [("poll", QUIET), ("pull", STUCK)] {
        let mut machine = idle();
        machine.rig.pipeline.baselines().get_mut(&key).merge(&baseline);
        assert_eq!(steps(machine, 30, |machine, _| machine.run(OUTSIDE, line, 1)), expected);
    }
}

#[test]
fn looking_whether_a_background_job_is_done_has_minutes_and_other_work_beside_one_has_not() {
    for (line, expected) in
        [("sh -c test~-f~done", QUIET), ("grep -q Ready out", QUIET), ("pytest", STUCK)]
    {
        let mut machine = idle();
        machine.start(OUTSIDE, "make");
        assert_eq!(
            steps(machine, 60, |machine, _| machine.run(OUTSIDE, line, 1)),
            expected,
            "{line}"
        );
    }
    let follow_log = |machine: &mut Machine, _| {
        let (changed, pid) = (machine.rig.now, machine.start(OUTSIDE, "python ready.py"));
        machine.tell(ProcessEvent::ReadChanged { pid, path: "/work/server.log".into(), changed });
        machine.exit(pid, 1);
    };
    assert_eq!(steps(idle(), 60, follow_log), QUIET);
}

#[test]
fn a_failure_that_a_pipe_hides_counts() {
    for (first, expected) in [("pytest", STUCK), ("grep error out", QUIET)] {
        let outcome = steps(idle(), 30, |machine, _| {
            let shell = machine.start(OUTSIDE, "sh -c one~|~tail");
            let pids = [shell; 2].map(|parent| machine.fork(parent, false));
            for (pid, line, streams) in [(pids[0], first, [1, 7]), (pids[1], "tail", [7, 2])] {
                let exec = crate::model::Exec { streams, ..program(pid, shell, line) };
                machine.tell(ProcessEvent::Exec(Box::new(exec)));
            }
            [(pids[0], 1), (pids[1], 0), (shell, 0)]
                .into_iter()
                .for_each(|(pid, code)| machine.exit(pid, code));
        });
        assert_eq!(outcome, expected, "{first}");
    }
}

#[test]
fn a_typed_line_that_edits_and_retests_is_a_command_and_no_loop() {
    for is_read in [true, false] {
        let mut machine = idle();
        let terminal = machine.start(OUTSIDE, "script");
        let shell = machine.start(terminal, "bash");
        let outcome = steps(machine, 30, |machine, _| {
            let path = String::from("/work/t.sh");
            machine.tell(ProcessEvent::Changed {
                pid: shell,
                op: FileOp::Write,
                path: path.clone(),
                after_input: true,
            });
            let (changed, pid) = (machine.rig.now, machine.start(shell, "bash t.sh"));
            if is_read {
                machine.tell(ProcessEvent::ReadChanged { pid, path, changed });
            }
            machine.exit(pid, 1);
        });
        assert_eq!([outcome.0.is_none(), outcome.1.is_none()], [is_read; 2]);
    }
}
