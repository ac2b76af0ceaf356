//! Which processes make up a command.

use super::processes::{MAIN, Machine, OUTSIDE, program};
use super::*;
use crate::model::{ListedProcess, ProcessEvent};

#[test]
fn a_script_from_outside_is_one_command_with_its_loops_and_files() {
    let mut machine = Machine::new("", "sleep infinity");
    let script = machine.start(OUTSIDE, "bash -c until~curl;~do~sleep~1;~done");
    for _ in 0..30 {
        machine.run(script, "sh -c curl", 7);
        let sleep = machine.start(script, "sleep 1");
        machine.wait(1);
        machine.exit(sleep, 0);
    }
    let subshell = machine.fork(script, false);
    let touch = machine.start(subshell, "touch done");
    machine.change(touch, FileOp::Create, "/work/done");
    [touch, subshell].into_iter().for_each(|pid| machine.exit(pid, 0));
    machine.exit(script, 3);
    let [command] = machine.commands()[..] else { panic!("{:?}", machine.lines()) };
    assert_eq!((command.exit_code, command.execs, command.duration.round()), (Some(3), 62, 30.0));
    assert_eq!(command.files.created, ["/work/done"]);
    assert!(machine.alerts().is_empty());
}

#[test]
fn each_line_of_a_shell_inside_is_a_command() {
    let mut machine = Machine::new("", "sleep infinity");
    let shell = machine.start(OUTSIDE, "bash");
    machine.run(shell, "dircolors", 0);
    let first = machine.typed(shell, "make");
    machine.exit(first, 0);
    machine.run(shell, "make test", 2);
    let next = machine.typed(shell, "ls");
    machine.exit(next, 0);
    machine.wait(1);
    assert_eq!(machine.lines(), ["make; make test", "ls"]);
    assert_eq!(machine.commands()[0].exit_code, Some(2));
}

#[test]
fn an_agent_inside_starts_commands_however_it_was_started() {
    for (main, wrapper) in
        [("python agent.py", None), ("tini -- x", Some(MAIN)), ("sleep 9", Some(OUTSIDE))]
    {
        let mut machine = Machine::new("", main);
        let agent = wrapper.map_or(MAIN, |parent| machine.start(parent, "python agent.py"));
        for line in ["sh -c ls", "sh -c pytest~-x", "git diff"] {
            machine.wait(2);
            machine.run(agent, line, 0);
        }
        assert_eq!(machine.lines(), ["ls", "pytest -x", "git diff"], "{main}");
    }
}

#[test]
fn a_build_is_one_command() {
    let mut machine = Machine::new("", "sleep infinity");
    let make = machine.start(OUTSIDE, "make");
    for _ in 0..5 {
        let step = machine.start(make, "sh -c cc~x.c");
        machine.wait(2);
        machine.exit(step, 0);
    }
    machine.exit(make, 0);
    assert_eq!(machine.lines(), ["make"]);
}

#[test]
fn processes_that_were_found_running_go_on_as_commands_and_lost_exits_are_made_up_for() {
    let mut machine = Machine::new("", "python agent.py");
    let started = machine.rig.now;
    let listed = |pid, parent, line| ListedProcess {
        process: program(pid, parent, line).process,
        started,
        is_fork: false,
    };
    let main = listed(MAIN, OUTSIDE, "python agent.py");
    machine.tell(ProcessEvent::Listed(vec![
        main.clone(),
        listed(7, MAIN, "sh -c one"),
        listed(8, MAIN, "sh -c two"),
    ]));
    machine.exit(7, 1);
    machine.tell(ProcessEvent::Listed(vec![main]));
    let statuses: Vec<_> =
        machine.commands().iter().map(|it| (it.line.as_str(), it.exit_code)).collect();
    assert_eq!(statuses, [("one", Some(1)), ("two", None)]);
}

#[test]
fn the_table_is_bounded_and_says_what_it_dropped() {
    let mut machine = Machine::new("", "sleep infinity");
    (0..300).for_each(|_| _ = machine.start(OUTSIDE, "sleep 99"));
    machine.wait(1);
    let is_gap = |body: &Body| matches!(body, Body::Gap(gap) if gap.lost == "commands" && gap.count == Some(45));
    assert!(machine.rig.records.iter().any(is_gap));
    machine.rig.end(ONE);
    assert_eq!(machine.commands().len(), 256);
}
