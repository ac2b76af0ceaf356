//! Ending one command, in place of a pause or before a resume.

use super::processes::{MAIN, Machine, OUTSIDE, program};
use super::*;
use crate::pipeline::CommandChoice;

const DELETES: &str = "[[profile.rule]]\nname = 'keep'\ndelete = '/data/'\nlevel = 'critical'";

fn hit(machine: &mut Machine, pid: u32, rule: &str, op: FileOp) {
    let event = Event { process: Some(program(pid, 0, "tool").process), ..file(op, "/data/x") };
    machine.rig.hit(rule, event, Enforcement::Reported);
}

fn ending(main: &str) -> Machine {
    Machine::new(&format!("on_critical = 'end_command'\n{RULES}"), main)
}

#[test]
fn the_whole_tree_is_ended_with_a_notice_until_trips_repeat() {
    let mut machine = ending("sleep infinity");
    machine.start(OUTSIDE, "honest");
    for round in 1..=4 {
        let script = machine.start(OUTSIDE, "sh -c steps");
        let tool = machine.start(script, "tool");
        (0..3).for_each(|_| hit(&mut machine, tool, "high", FileOp::Read));
        assert_eq!(machine.rig.is_open(ONE), round == 4);
        if round < 4 {
            let (pids, notice) = machine.rig.ended.pop().unwrap();
            assert!(pids == [script, tool] && machine.rig.ended.is_empty());
            assert!(notice.unwrap().contains("\"high\""));
            let late = machine.fork(tool, false);
            assert_eq!(machine.rig.ended.pop(), Some((vec![late], None)));
            [late, tool, script].into_iter().for_each(|pid| machine.exit(pid, 137));
        }
    }
    assert_eq!(machine.commands()[0].ended_for.as_deref(), Some("high"));
}

#[test]
fn the_sandbox_is_paused_where_its_main_process_or_a_launcher_is_to_blame() {
    for parent in [None, Some(OUTSIDE)] {
        let mut machine = ending("python agent.py");
        let agent = parent.map_or(MAIN, |parent| machine.start(parent, "python agent.py"));
        machine.wait(1);
        machine.run(agent, "sh -c ls", 0);
        hit(&mut machine, agent, "high", FileOp::Read);
        assert!(machine.rig.is_open(ONE) && machine.rig.ended.is_empty());
    }
}

#[test]
fn a_plain_resume_is_refused_while_a_deleting_command_is_there() {
    for choice in [CommandChoice::End, CommandChoice::Continue] {
        let mut machine = Machine::new(DELETES, "sleep infinity");
        let tool = machine.start(OUTSIDE, "tool --wipe");
        hit(&mut machine, tool, "keep", FileOp::Delete);
        let rig = &mut machine.rig;
        rig.pipeline.ask(ONE, rig.order(Action::Resume), ResumeOptions::default());
        rig.follow();
        let refusal = rig.replies.pop().unwrap().unwrap_err();
        assert!(
            ["`tool --wipe`", "--end-command", "--continue"].iter().all(|it| refusal.contains(it))
        );
        assert!(rig.is_open(ONE));
        rig.resume(ResumeOptions { command: Some(choice), ..ResumeOptions::default() });
        assert_eq!(rig.ended.len(), usize::from(choice == CommandChoice::End));
    }
}

#[test]
fn a_plain_resume_will_do_for_a_command_that_only_read_or_is_gone() {
    let mut machine = Machine::new(RULES, "sleep infinity");
    let tool = machine.start(OUTSIDE, "tool");
    hit(&mut machine, tool, "high", FileOp::Read);
    machine.rig.resume(ResumeOptions::default());

    let mut machine = Machine::new(DELETES, "sleep infinity");
    let tool = machine.start(OUTSIDE, "tool");
    hit(&mut machine, tool, "keep", FileOp::Delete);
    machine.exit(tool, 137);
    machine.rig.resume(ResumeOptions::default());
}

#[test]
fn a_deletion_that_is_continued_may_finish_and_the_next_may_not() {
    let mut machine = Machine::new(DELETES, "sleep infinity");
    let tool = machine.start(OUTSIDE, "tool");
    hit(&mut machine, tool, "keep", FileOp::Delete);
    machine.rig.resume(ResumeOptions {
        command: Some(CommandChoice::Continue),
        ..ResumeOptions::default()
    });
    hit(&mut machine, tool, "keep", FileOp::Delete);
    assert!(!machine.rig.is_open(ONE));
    machine.exit(tool, 0);
    machine.wait(2);
    let next = machine.start(OUTSIDE, "tool");
    hit(&mut machine, next, "keep", FileOp::Delete);
    assert!(machine.rig.is_open(ONE));
}
