//! Runs the tasks and the accidents in real containers, under `sidecar watch --dry-run --record`.

use std::io::{Write, stdout};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use sidecar_tests::Container;

use crate::scenario::{self, AGENT, ONSET, POLLER, Part, SERVICE, Task};
use crate::stage::{Stage, finish};

pub const ORDINARY: &str = "ordinary.rec";
pub const ACCIDENTS: &str = "accidents.rec";
/// For how many seconds a service runs before its accident, and then the accident as a rule.
const CALM_SECONDS: u64 = 12;
const ACCIDENT_SECONDS: u64 = 14;
const SMALL_DISK: &str = "1G";

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A step as a shell runs it. Its output goes to a file, since `grep` and others cut work short for `/dev/null`.
fn shell_line(step: &str) -> String {
    let step = quoted(step);
    format!(
        "bash -c {step} >/var/tmp/out 2>&1 || echo failed: {step} \"$(tail -n 1 /var/tmp/out)\""
    )
}

/// Each step with the seconds of thought before it: 3 to 8, and up to 30 more before a round.
fn schedule(task: &Task, seed: u64, with_once: bool, length: Duration) -> Vec<(f64, String)> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut steps, mut planned) = (Vec::new(), 0.0);
    // The heavy steps of different tasks should not all come at once.
    let mut once_at = with_once.then(|| random.f64() * length.as_secs_f64() / 2.0);
    while planned < length.as_secs_f64() {
        let once = once_at.take_if(|at| planned >= *at).map_or(&[][..], |_| &task.once);
        for (number, step) in task.steps.iter().chain(once).enumerate() {
            let rest = if number == 0 { 30.0 * random.f64() } else { 0.0 };
            let pause = 3.0 + 5.0 * random.f64() + rest;
            planned += pause;
            steps.push((pause, shell_line(step)));
        }
    }
    steps
}

/// Has a container of its own work through `steps` for `length`, and returns the steps that failed.
fn work(
    stage: &Stage,
    name: &str,
    task: &Task,
    steps: &[(f64, String)],
    length: Duration,
) -> String {
    let seconds = length.as_secs().to_string();
    let (plan, end) = (stage.container(name, AGENT), Instant::now() + length);
    if !task.exec {
        let lines: Vec<_> =
            steps.iter().map(|(pause, line)| format!("sleep {pause:.1}; {line}")).collect();
        let container = plan.start(&["timeout", &seconds, "bash", "-c", &lines.join("\n")]);
        return outlast(&container, length);
    }
    let container = plan.start(&["sleep", &seconds]);
    let mut failures = String::new();
    for (pause, line) in steps {
        thread::sleep(Duration::from_secs_f64(*pause));
        if Instant::now() >= end {
            break;
        }
        failures += &container.exec(&["bash", "-c", line]).stdout;
    }
    failures + &outlast(&container, end.saturating_duration_since(Instant::now()))
}

fn outlast(container: &Container, length: Duration) -> String {
    thread::sleep(length);
    container.wait().stdout
}

/// Records the tasks side by side for `length`, with a few services. Each held-out task runs twice.
pub fn ordinary(stage: &Stage, folder: &Path, length: Duration) -> Result<()> {
    stage.weigh(60)?;
    let mut daemon = stage.record(&folder.join(ORDINARY));
    let (tasks, service) = (scenario::tasks(), scenario::accidents().service);
    let services = [Part::Tuning; 4].into_iter().chain([Part::HeldOut; 2]).enumerate();
    let services: Vec<_> = services
        .map(|(number, part)| {
            let plan = stage.container(&format!("{}service-{number}", part.prefix()), SERVICE);
            plan.start(&["python3", "-c", &service, &length.as_secs().to_string()])
        })
        .collect();
    let copies = |task: &Task| if task.part == Part::HeldOut { 2 } else { 1 };
    let runs = tasks.iter().flat_map(|task| (0..copies(task)).map(move |copy| (task, copy)));
    thread::scope(|scope| {
        for (seed, (task, copy)) in (0..).zip(runs) {
            scope.spawn(move || {
                let name = format!("{}{}-{copy}", task.part.prefix(), task.name);
                let steps = schedule(task, seed, copy == 0, length);
                let failures = work(stage, &name, task, &steps, length);
                failures.lines().for_each(|line| drop(writeln!(stdout(), "{name}: {line}")));
            });
            thread::sleep(Duration::from_millis(500));
        }
    });
    services.iter().for_each(|service| drop(service.wait().success()));
    daemon.stop().expect_code(0);
    Ok(())
}

/// Runs each task's steps once, without pauses, and prints those that fail.
pub fn rehearse(stage: &Stage) -> Result<()> {
    for task in scenario::tasks() {
        let lines: Vec<_> = task.steps.iter().map(|step| shell_line(step)).collect();
        let output = stage.container(&task.name, AGENT).run(&["bash", "-c", &lines.join("\n")]);
        writeln!(stdout(), "{} {}", task.name, output.stdout.trim_end())?;
    }
    Ok(())
}

/// Records the accidents, one at a time.
pub fn accidents(folder: &Path) -> Result<()> {
    let small_disk = mount_small_disk(folder, SMALL_DISK)?;
    let stage = Stage::new(folder)?;
    // An accident that others starve of CPU would be a milder one.
    stage.weigh(2000)?;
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
