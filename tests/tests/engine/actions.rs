//! Pause, resume and kill, with an engine that works, fails, lies or is slow.

use std::sync::Arc;

use sidecar::engine::docker::Docker;
use sidecar::engine::{Executor, Reply, carry_out};
use sidecar::sandbox::Cgroup;
use sidecar_core::model::Action::{self, Kill, Pause, Resume};
use sidecar_core::model::Report;
use sidecar_core::model::{Means, Outcome, RunState};
use sidecar_tests::{Container, Engine, Fault, FaultProxy, Output, TestCgroup};
use tokio::sync::Notify;

use crate::{cgroup_of, hierarchy, until};

struct Subject {
    container: Container,
    cgroup: Cgroup,
}

impl Subject {
    fn start(engine: &Engine, name: &str, flags: &[&str]) -> Self {
        let container = engine.container(name).flags(flags).idle();
        Self { cgroup: cgroup_of(engine, &container), container }
    }

    async fn act(
        &self,
        executor: &dyn Executor,
        action: Action,
        paused_by: Option<Means>,
    ) -> Report {
        carry_out(executor, &self.container.id, &self.cgroup, action, paused_by).await
    }

    #[track_caller]
    fn assert_states(&self, in_engine: &str, in_kernel: RunState) {
        assert_eq!((self.container.state().as_str(), self.cgroup.state()), (in_engine, in_kernel));
    }
}

#[track_caller]
fn assert_done(report: &Report, means: Means) {
    assert_eq!((report.outcome, report.means), (Outcome::Done, Some(means)), "{report:?}");
}

/// On a busy machine a sound engine may take over a second, and then the kernel rightly steps in.
#[track_caller]
fn assert_done_by_engine_unless_slow(report: &Report) {
    let slow = report.error.as_ref().is_some_and(|error| error.contains("did not answer within"));
    assert!(
        report.outcome == Outcome::Done && (slow || report.means == Some(Means::Engine)),
        "{report:?}"
    );
}

#[tokio::test]
async fn the_engine_pauses_resumes_and_kills_one_container() {
    let engine = Engine::start();
    let docker = Docker::at(&engine.host());
    let (subject, neighbour) = (
        Subject::start(&engine, "agent", &["--restart=always"]),
        Subject::start(&engine, "neighbour", &[]),
    );

    assert_done(&subject.act(&docker, Pause, None).await, Means::Engine);
    subject.assert_states("paused", RunState::Paused);
    assert_done(&subject.act(&docker, Resume, Some(Means::Engine)).await, Means::Engine);
    subject.assert_states("running", RunState::Running);

    subject.act(&docker, Pause, None).await;
    assert_done_by_engine_unless_slow(&subject.act(&docker, Kill, Some(Means::Engine)).await);
    assert_eq!(subject.container.wait().code, Output::KILLED);
    assert_eq!(subject.container.inspect()["RestartCount"], 0);
    neighbour.assert_states("running", RunState::Running);

    let late = subject.act(&docker, Pause, None).await;
    assert_eq!(
        (late.outcome, late.error.as_deref()),
        (Outcome::Failed, Some("the sandbox has ended"))
    );
}

#[tokio::test]
async fn killing_a_running_container_cancels_its_restart_policy() {
    let engine = Engine::start();
    let subject = Subject::start(&engine, "agent", &["--restart=always"]);
    assert_done_by_engine_unless_slow(&subject.act(&Docker::at(&engine.host()), Kill, None).await);
    assert_eq!(subject.container.wait().code, Output::KILLED);
    assert_eq!(subject.container.inspect()["RestartCount"], 0);
}

#[tokio::test]
async fn whatever_the_engine_answers_the_freezer_steps_in() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let (docker, subject) = (Docker::at(&proxy.host()), Subject::start(&engine, "agent", &[]));
    let statuses = [404, 409, 500, 200].map(Fault::Status);
    for (asked, fault) in statuses.into_iter().chain([Fault::HangUp, Fault::Silence]).enumerate() {
        proxy.fail("/pause", fault);
        let report = subject.act(&docker, Pause, None).await;
        assert_done(&report, Means::Cgroup);
        assert!(report.error.is_some() && proxy.requests("/pause") == asked + 1, "{fault:?}");
        subject.assert_states("running", RunState::Paused);
        assert_done(&subject.act(&docker, Resume, report.means).await, Means::Cgroup);
        subject.assert_states("running", RunState::Running);
    }
}

#[tokio::test]
async fn a_container_paused_by_another_is_told_apart_and_can_be_killed_without_the_engine() {
    let engine = Engine::start();
    let proxy = FaultProxy::start(&engine);
    let (docker, subject) = (Docker::at(&proxy.host()), Subject::start(&engine, "agent", &[]));
    engine.docker(&["pause", "agent"]).success();
    let report = subject.act(&docker, Pause, None).await;
    assert_eq!((report.outcome, report.means, report.paused_by_other), (Outcome::Done, None, true));

    proxy.fail("/kill", Fault::Silence);
    assert_done(&subject.act(&docker, Kill, None).await, Means::Cgroup);
    assert_eq!((proxy.requests("/pause"), proxy.requests("/unpause")), (0, 0));
    assert_eq!(subject.container.wait().code, Output::KILLED);
}

#[tokio::test]
async fn an_engines_pause_is_thawed_in_its_absence_only_when_the_means_are_not_given() {
    let mut engine = Engine::start();
    let (docker, subject) = (Docker::at(&engine.host()), Subject::start(&engine, "agent", &[]));
    engine.docker(&["pause", "agent"]).success();
    engine.stop();
    let refused = subject.act(&docker, Resume, Some(Means::Engine)).await;
    assert_eq!((refused.outcome, refused.state), (Outcome::Failed, RunState::Paused));
    let report = subject.act(&docker, Resume, None).await;
    assert_done(&report, Means::Cgroup);
    assert!(report.error.unwrap().contains("cannot reach the engine"));
    assert_eq!(subject.cgroup.state(), RunState::Running);
}

/// The real engine, whose pauses and kills wait until the test lets them through.
struct Gated {
    docker: Docker,
    gate: Arc<Notify>,
    answered: Arc<Notify>,
}

impl Gated {
    fn new(engine: &Engine) -> Self {
        Self { docker: Docker::at(&engine.host()), gate: Arc::default(), answered: Arc::default() }
    }

    fn hold(&self, reply: Reply<()>) -> Reply<()> {
        let (gate, answered) = (self.gate.clone(), self.answered.clone());
        Box::pin(async move {
            gate.notified().await;
            let answer = reply.await;
            answered.notify_one();
            answer
        })
    }

    async fn let_through(&self) {
        self.gate.notify_one();
        self.answered.notified().await;
    }
}

impl Executor for Gated {
    fn pause(&self, id: &str) -> Reply<()> {
        self.hold(self.docker.pause(id))
    }

    fn resume(&self, id: &str) -> Reply<()> {
        self.docker.resume(id)
    }

    fn kill(&self, id: &str) -> Reply<()> {
        self.hold(self.docker.kill(id))
    }

    fn state(&self, id: &str) -> Reply<RunState> {
        self.docker.state(id)
    }
}

#[tokio::test]
async fn a_late_pause_is_undone_whether_it_lands_before_or_after_the_resume() {
    let engine = Engine::start();
    let (slow, subject) = (Gated::new(&engine), Subject::start(&engine, "agent", &[]));

    assert_done(&subject.act(&slow, Pause, None).await, Means::Cgroup);
    slow.let_through().await;
    assert_eq!(subject.cgroup.state(), RunState::Paused);
    assert_eq!(subject.act(&slow, Resume, Some(Means::Cgroup)).await.outcome, Outcome::Done);
    subject.assert_states("running", RunState::Running);

    assert_done(&subject.act(&slow, Pause, None).await, Means::Cgroup);
    assert_done(&subject.act(&slow, Resume, Some(Means::Cgroup)).await, Means::Cgroup);
    slow.let_through().await;
    until("the late pause to be undone", || subject.container.state() == "running").await;
    subject.assert_states("running", RunState::Running);
}

#[tokio::test]
async fn a_slow_kill_stops_the_work_first_and_still_reaches_the_engine() {
    let engine = Engine::start();
    let (slow, subject) =
        (Gated::new(&engine), Subject::start(&engine, "agent", &["--restart=always"]));
    let frozen = until("the work to stop before it is killed", || {
        subject.cgroup.state() == RunState::Paused
    });
    assert_done(&tokio::join!(subject.act(&slow, Kill, None), frozen).0, Means::Cgroup);
    until("the engine to restart it", || subject.container.inspect()["RestartCount"] == 1).await;
    slow.let_through().await;
    subject.container.wait_for_state("exited");
}

#[tokio::test]
async fn a_plain_cgroup_is_contained_while_it_forks_and_serves_again_after_a_kill() {
    let made = TestCgroup::new("a");
    let cgroup = hierarchy().open(made.path()).unwrap();
    let script = "for n in 1 2 3 4; do (while :; do env true; done) & done; echo ready; wait";
    let mut forker =
        sidecar_tests::Run::start(made.command("timeout").args(["60", "sh", "-c", script]));
    forker.wait_for_line("ready");
    for (action, state) in
        [(Pause, RunState::Paused), (Resume, RunState::Running), (Kill, RunState::Stopped)]
    {
        let report = carry_out(&cgroup, "", &cgroup, action, None).await;
        assert_done(&report, Means::Cgroup);
        assert_eq!((report.state, report.error, made.is_frozen()), (state, None, action == Pause));
    }
    assert_eq!(forker.wait().code, Output::KILLED);
    assert_eq!(made.run(&["print", "again"]).success(), "again");
}

#[tokio::test]
async fn a_resume_below_a_frozen_parent_fails() {
    let made = TestCgroup::new("a");
    let (child, process) = (format!("{}/child", made.path()), made.start(&["sleep", "900"]));
    std::fs::create_dir(&child).unwrap();
    std::fs::write(format!("{child}/cgroup.procs"), process.pid().to_string()).unwrap();
    made.set_frozen(true);
    until("the freeze", || made.is_frozen()).await;
    let cgroup = hierarchy().open(child).unwrap();
    let report = carry_out(&cgroup, "", &cgroup, Resume, Some(Means::Cgroup)).await;
    assert_eq!((report.outcome, report.state), (Outcome::Failed, RunState::Paused));
}
