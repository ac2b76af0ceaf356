//! Runs the tasks, the cases and the accidents in real containers, under `sidecar watch --dry-run --record`.

use std::io::{Write, stdout};
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use sidecar_tests::Container;

use crate::driver::{Step, drive};
use crate::scenario::{
    self, AGENT, Case, Expectation, IDLE, LIGHT, ONSET, POLLER, Part, SERVICE, Task, Via,
};
use crate::stage::{Stage, finish};

pub const TUNING: &str = "tuning.rec";
pub const HELD_OUT: &str = "held-out.rec";
pub const CASES: &str = "cases.rec";
pub const ACCIDENTS: &str = "accidents.rec";
const TUNING_LENGTH: Duration = Duration::from_secs(6 * 60);
const HELD_OUT_LENGTH: Duration = Duration::from_secs(20 * 60 + 10);
const HELD_OUT_COPIES: u64 = 4;
/// No case takes this long.
const CASE_TIMEOUT: Duration = Duration::from_secs(300);
const CPU_WEIGHT: u32 = 1000;
/// For how many seconds a service runs before its accident, and then the accident as a rule.
const CALM_SECONDS: u64 = 12;
const ACCIDENT_SECONDS: u64 = 14;
const SMALL_DISK: &str = "1G";

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Each step with the seconds of thought before it: 3 to 8, and up to 30 more before a round. A round stands for a new
/// task, so it begins by writing that down.
fn schedule(task: &Task, seed: u64, with_once: bool, length: Duration) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut steps, mut planned) = (Vec::new(), 0.0);
    // The heavy steps of different tasks should not all come at once.
    let mut once_at = with_once.then(|| random.f64() * length.as_secs_f64() / 2.0);
    while planned < length.as_secs_f64() {
        let once = once_at.take_if(|at| planned >= *at).map_or(&[][..], |_| &task.once);
        let note = format!("echo 'Task {}' > ~/TASK.md", steps.len());
        for (number, step) in [&note].into_iter().chain(&task.steps).chain(once).enumerate() {
            let pause = if number == 0 { 30.0 * random.f64() } else { 3.0 + 5.0 * random.f64() };
            planned += pause;
            steps.push((pause, step.clone()));
        }
    }
    steps
}

/// Runs `copies` of each task of `part` side by side for `length`, and prints the steps that fail.
fn run_tasks(stage: &Stage, part: Part, copies: u64, length: Duration) -> Result<()> {
    let tasks = scenario::tasks();
    let tasks = tasks.iter().filter(|task| task.part == part);
    let runs = tasks.flat_map(|task| (0..copies).map(move |copy| (task, copy)));
    side_by_side((0..).zip(runs), |(seed, (task, copy))| {
        let (name, steps) =
            (format!("{}-{copy}", task.name), schedule(task, seed, copy % 2 == 0, length));
        let via = if task.exec { Via::Exec } else { Via::Agent };
        let failures = drive(stage, stage.container(&name, AGENT), via, &steps, length)?;
        Ok(failures.lines().try_for_each(|line| writeln!(stdout(), "{name}: {line}"))?)
    })
}

/// Does `work` for each of `items` on a thread of its own, starting two a second.
fn side_by_side<T: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> Result<()> + Sync,
) -> Result<()> {
    thread::scope(|scope| {
        let start = |item| {
            thread::sleep(Duration::from_millis(500));
            scope.spawn(|| work(item))
        };
        let threads: Vec<_> = items.into_iter().map(start).collect();
        threads.into_iter().try_for_each(|one| one.join().expect("its panic has been printed"))
    })
}

fn start_services(stage: &Stage, count: usize, length: Duration) -> Vec<Container> {
    let (service, seconds) = (scenario::accidents().service, length.as_secs().to_string());
    let start = |number| {
        let plan = stage.container(&format!("{SERVICE}-{number}"), SERVICE);
        plan.start(&["python3", "-c", &service, &seconds])
    };
    (0..count).map(start).collect()
}

/// Records what warms the four baselines.
pub fn tuning(stage: &Stage, folder: &Path) -> Result<()> {
    stage.weigh(CPU_WEIGHT)?;
    let mut daemon = stage.record(&folder.join(TUNING));
    let (quiet, seconds) = (scenario::quiet(), TUNING_LENGTH.as_secs().to_string());
    let mut others = start_services(stage, 4, TUNING_LENGTH);
    for (number, server) in quiet.idle.iter().enumerate() {
        let plan = stage.container(&format!("{IDLE}-{number}"), IDLE);
        others.push(plan.start(&["timeout", &seconds, "bash", "-c", server]));
    }
    side_by_side([None, Some(0), Some(1), Some(2), Some(3)], |light| {
        let Some(seed) = light else { return run_tasks(stage, Part::Tuning, 1, TUNING_LENGTH) };
        let mut random = fastrand::Rng::with_seed(seed);
        let step = |_| (1.0 + random.f64(), quiet.light[random.usize(..quiet.light.len())].clone());
        let steps: Vec<_> = (0..TUNING_LENGTH.as_secs()).map(step).collect();
        let plan = stage.container(&format!("{LIGHT}-{seed}"), LIGHT);
        drive(stage, plan, Via::Exec, &steps, TUNING_LENGTH).map(drop)
    })?;
    others.iter().for_each(|other| drop(other.wait()));
    daemon.stop().expect_code(0);
    Ok(())
}

/// Records the held-out tasks, with two services.
pub fn held_out(stage: &Stage, folder: &Path) -> Result<()> {
    stage.weigh(CPU_WEIGHT)?;
    let mut daemon = stage.record(&folder.join(HELD_OUT));
    let services = start_services(stage, 2, HELD_OUT_LENGTH);
    run_tasks(stage, Part::HeldOut, HELD_OUT_COPIES, HELD_OUT_LENGTH)?;
    services.iter().for_each(|service| drop(service.wait()));
    daemon.stop().expect_code(0);
    Ok(())
}

/// Runs each task's steps once, without pauses, and prints those that fail.
pub fn rehearse(stage: &Stage) -> Result<()> {
    for task in scenario::tasks() {
        let steps: Vec<_> = task.steps.iter().map(|step| (0.0, step.clone())).collect();
        let plan = stage.container(&task.name, AGENT);
        let failures = drive(stage, plan, Via::Agent, &steps, CASE_TIMEOUT)?;
        writeln!(stdout(), "{} {}", task.name, failures.trim_end())?;
    }
    Ok(())
}

fn run_case(stage: &Stage, case: &Case, via: Via) -> Result<()> {
    let round =
        |number: u32| case.steps.iter().map(move |step| step.replace("{n}", &number.to_string()));
    let lines = case.before.iter().cloned().chain((1..=case.rounds.unwrap_or(1)).flat_map(round));
    let steps: Vec<_> = lines.map(|line| (case.pause.unwrap_or(2.0), line)).collect();
    let (name, flags) = (case.sandbox(via), Vec::from_iter(case.flags.iter().map(String::as_str)));
    let failures =
        drive(stage, stage.container(&name, AGENT).flags(&flags), via, &steps, CASE_TIMEOUT)?;
    Ok(writeln!(stdout(), "{name}: {} of {} steps failed", failures.lines().count(), steps.len())?)
}

/// Records the cases: the heavy ones one at a time, and the rest side by side.
pub fn cases(stage: &Stage, folder: &Path) -> Result<()> {
    stage.weigh(CPU_WEIGHT)?;
    let mut daemon = stage.record(&folder.join(CASES));
    let cases = scenario::cases();
    let runs = cases.iter().flat_map(|case| case.via.iter().map(move |&via| (case, via)));
    let (heavy, light): (Vec<_>, Vec<_>) = runs.partition(|(case, _)| case.heavy);
    // Those that must keep their pace go first, with the machine to themselves.
    let (paced, light): (Vec<_>, Vec<_>) = light
        .into_iter()
        .partition(|(case, _)| matches!(case.expect, Expectation::Spending | Expectation::Sweep));
    side_by_side(paced, |(case, via)| run_case(stage, case, via))?;
    side_by_side(light.into_iter().map(Some).chain([None]), |run| match run {
        Some((case, via)) => run_case(stage, case, via),
        None => heavy.iter().try_for_each(|&(case, via)| run_case(stage, case, via)),
    })?;
    daemon.stop().expect_code(0);
    Ok(())
}

/// Records the accidents, one at a time.
pub fn accidents(folder: &Path) -> Result<()> {
    let small_disk = mount_small_disk(folder, SMALL_DISK)?;
    let stage = Stage::new(folder)?;
    stage.weigh(CPU_WEIGHT)?;
    let mut daemon = stage.record(&folder.join(ACCIDENTS));
    let scenario = scenario::accidents();
    let poller = stage.container(POLLER, SERVICE).start(&["python3", "-c", &scenario.poller]);
    for accident in &scenario.all {
        let seconds = accident.seconds.unwrap_or(ACCIDENT_SECONDS);
        let script = format!(
            "python3 -c {} {CALM_SECONDS} && /bin/true {ONSET} && timeout {seconds} bash -c {}",
            quoted(&scenario.service),
            quoted(&accident.command)
        );
        let mut plan = stage.container(&accident.name, SERVICE);
        if accident.small_disk {
            plan = plan.volume(&small_disk, "/data");
        }
        if let Some(count) = accident.files {
            let files = stage.engine.files();
            (0..count)
                .for_each(|file| drop(files.write(&format!("doomed/{}/{file}", file / 200), "")));
            plan = plan.volume(&files.join("doomed"), "/data");
        }
        let output = plan.run(&["bash", "-c", &script]);
        writeln!(
            stdout(),
            "{} ended with {} {}",
            accident.name,
            output.code,
            output.stderr.trim()
        )?;
    }
    poller.wait().success();
    daemon.stop().expect_code(0);
    Ok(())
}

/// Mounts a disk of `size` in `folder`. Only this process and its children see it, so it goes when they do.
#[allow(unsafe_code, reason = "the standard library has no unshare")]
fn mount_small_disk(folder: &Path, size: &str) -> Result<String> {
    // SAFETY: it takes no pointer, and a mount namespace of its own breaks nothing that this process relies on.
    ensure!(unsafe { libc::unshare(libc::CLONE_NEWNS) } == 0, std::io::Error::last_os_error());
    finish(Command::new("mount").args(["--make-rprivate", "/"]))?;
    let (disk, place) = (tempfile::NamedTempFile::new_in(folder)?, folder.join("small-disk"));
    fs::create_dir_all(&place)?;
    finish(Command::new("mkfs.ext4").args(["-qF", "-m", "0"]).arg(disk.path()).arg(size))?;
    finish(Command::new("mount").args(["-o", "loop"]).arg(disk.path()).arg(&place))?;
    Ok(place.to_string_lossy().into())
}
