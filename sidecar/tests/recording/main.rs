//! The file's format, the recorder's bounds, and what a replay makes of each kind of observation.

mod gateway;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use sidecar::cli::replay::{Replay, Summary, Tally};
use sidecar::recording::*;
use sidecar::source::Recording;
use sidecar_core::config::Config;
use sidecar_core::model::syscall::Syscall;
use sidecar_core::model::*;

const CGROUP: CgroupId = CgroupId(7);
const MAX_WAITING: usize = 65_536;
const MAX_WAITING_FOR_FILES: usize = 49_152;

fn header() -> Header {
    Header::new(jiff::Timestamp::UNIX_EPOCH, Moment(0), false)
}

fn at(millis: u64, observation: Observation) -> Line {
    Line::Seen(Moment(millis * 1_000_000), CGROUP, observation)
}

fn started() -> Line {
    let description = Description {
        engine: EngineKind::Docker,
        id: "1".repeat(64),
        name: "agent".into(),
        image: "coder".into(),
        labels: BTreeMap::new(),
        ..Description::default()
    };
    let arrival = Arrival { description, age: Duration::ZERO, coverage: Default::default() };
    at(0, Observation::Started(arrival.into()))
}

fn read_of(path: &str) -> Event {
    let file = FilePath { path: path.into(), resolved: true, shortened: false };
    let subject = Subject::File { op: FileOp::Read, file, current_folder: 0, identity: 0 };
    Event { process: Some(Process::default()), subject }
}

fn did(event: Event) -> Observation {
    Observation::Did { event, evaluated: true }
}

fn hit(event: Event) -> Observation {
    Observation::Hit { event, rules: vec!["recorded".into()], enforcement: Enforcement::Reported }
}

fn second(number: u64, call: &str, count: u32) -> Line {
    let calls = vec![(Syscall::named(call).unwrap(), count)];
    let sample = Sample { span: Duration::from_secs(1), calls, ..Sample::default() };
    at(number * 1000, Observation::Sampled(sample.into()))
}

fn replay(config: &str, dry_run: bool, lines: Vec<Line>) -> (Vec<Body>, Summary) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(&file, &header()).unwrap();
    [started()].iter().chain(&lines).for_each(|line| writer.write(line).unwrap());
    writer.finish().unwrap();
    replay_file(config, dry_run, file.path())
}

fn replay_file(config: &str, dry_run: bool, file: &Path) -> (Vec<Body>, Summary) {
    let config = Config::parse(config, "test.toml").unwrap();
    let mut replay = Replay::new(&header(), config, dry_run).unwrap();
    let (mut recording, mut entries) = (Recording::open(file).unwrap().0, Vec::new());
    let keep = |entry| {
        entries.push(entry);
        io::Result::Ok(())
    };
    replay.play(&mut recording, keep).unwrap();
    let (last, summary) = replay.finish();
    let summary = Summary { lost: recording.lost(), complete: recording.is_complete(), ..summary };
    assert!(recording.into_damage().is_none());
    (entries.into_iter().chain(last).map(|entry| entry.body).collect(), summary)
}

fn with_rule(rule: &str) -> String {
    format!("[[profile]]\nname = 'p'\n[[profile.rule]]\nname = 'r'\nlevel = 'critical'\n{rule}")
}

fn actions(bodies: &[Body]) -> Vec<Action> {
    let action = |body: &Body| if let Body::Response(it) = body { Some(it.action) } else { None };
    bodies.iter().filter_map(action).collect()
}

fn read_back(bytes: &[u8]) -> Result<Vec<Line>, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Reader::open(file.path())?.collect()
}

#[test]
fn a_recording_cut_at_any_byte_gives_its_first_lines() {
    let lines: Vec<_> = (0..4).map(|number| at(number, did(read_of("/a")))).collect();
    let mut writer = Writer::new(Vec::new(), &header()).unwrap();
    for line in &lines {
        writer.write(line).and_then(|()| writer.flush()).unwrap();
    }
    let bytes = writer.finish().unwrap();
    let whole = [lines, vec![Line::End]].concat();
    assert_eq!(read_back(&bytes).unwrap(), whole);
    let mut most = None;
    for length in 0..bytes.len() {
        match read_back(&bytes[..length]) {
            Ok(read) => {
                assert!(whole.starts_with(&read) && Some(read.len()) >= most, "at {length}");
                most = Some(read.len());
            }
            Err(error) => assert!(matches!(error, Error::Foreign(_)) && most.is_none(), "{error}"),
        }
    }
    assert_eq!(most, Some(whole.len()));
}

#[test]
fn other_files_later_formats_and_damage_are_named() {
    assert!(matches!(read_back(b"time,value\n"), Err(Error::Foreign(_))));
    assert!(matches!(read_back(b"{\"sidecar_recording\":3}\n"), Err(Error::Version(_, 3))));
    let text = serde_json::to_string(&header()).unwrap() + "\n{\"dropped\":1}\nnonsense\n";
    assert!(matches!(read_back(text.as_bytes()), Err(Error::Damaged(_, 3, _))));
}

#[test]
fn a_recording_of_format_1_still_replays() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recording/v1.rec");
    let (_, summary) = replay_file(&with_rule("open = '/etc/passwd'"), false, &file);
    assert_eq!((summary.causes["r"].critical, summary.pauses, summary.complete), (1, 1, true));
}

#[test]
fn a_recording_of_format_2_gives_its_commands() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recording/v2.rec");
    let (bodies, summary) = replay_file(&with_rule("open = '/etc/passwd'"), false, &file);
    let Some(Body::Command(command)) = bodies.last() else { panic!("{bodies:?}") };
    assert_eq!((command.line.as_str(), command.exit_code), ("sh step_1.sh", Some(3)));
    assert_eq!((command.files.counts.deleted, summary.complete), (10, true));
}

#[test]
fn a_recording_that_grows_is_read_as_it_stood() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(&file, &header()).unwrap();
    writer.write(&started()).unwrap();
    writer.flush().unwrap();
    let reader = Reader::open(file.path()).unwrap();
    writer.finish().unwrap();
    assert_eq!(reader.collect::<Result<Vec<_>, _>>().unwrap(), [started()]);
}

/// A disk that stalls until its gate is dropped, and is then full.
struct Stalled(mpsc::Receiver<()>);

impl Write for Stalled {
    fn write(&mut self, _: &[u8]) -> io::Result<usize> {
        let _ = self.0.recv();
        Err(io::ErrorKind::StorageFull.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_stalled_disk_costs_counted_drops_of_file_acts_first() {
    let (gate, stalled) = mpsc::channel();
    let mut recorder = Recorder::start(Stalled(stalled), header(), Vec::new()).unwrap();
    let open = did(read_of("/a"));
    (0..MAX_WAITING).for_each(|_| recorder.record(Moment(0), CGROUP, &open));
    let room = MAX_WAITING - MAX_WAITING_FOR_FILES;
    assert_eq!(recorder.take_dropped(), room as u64);
    (0..=room).for_each(|_| recorder.record(Moment(0), CGROUP, &Observation::Stopping));
    assert_eq!(recorder.take_dropped(), 1);
    drop(gate);
    assert!(recorder.finish().unwrap_err().contains("storage"));
}

#[test]
fn an_act_counts_once_whichever_of_its_two_events_are_recorded() {
    let (told, hit) = (|time| at(time, did(read_of("/a"))), |time| at(time, hit(read_of("/a"))));
    let tick = |number| second(number, "read", 1);
    let four_acts =
        vec![told(1), hit(1), hit(2), told(2), hit(3), hit(4), tick(1), told(4), tick(2)];
    let pauses = |count| {
        let config = with_rule(&format!("open = '/a'\ncount = {count}"));
        replay(&config, false, four_acts.clone()).1.pauses
    };
    assert_eq!((pauses(4), pauses(5)), (1, 0));
}

#[test]
fn a_refused_act_just_before_a_trip_is_replayed() {
    let config = with_rule("open = '/a'\n[[profile.rule]]\nname = 'd'\nopen = '/b'\ndeny = true");
    let lines = vec![at(1, hit(read_of("/b"))), at(500, did(read_of("/a"))), second(1, "read", 1)];
    let summary = replay(&config, false, lines).1;
    assert_eq!((summary.denials, summary.pauses), (1, 1));
}

#[test]
fn the_recorded_configs_findings_are_not_repeated() {
    let config = "[[profile]]\nname = 'p'\n[[profile.rule]]\nname = 'recorded'\nopen = '/b'";
    let lines = vec![
        at(1, hit(read_of("/a"))),
        at(2, Observation::UnsentHits { rule: "recorded".into(), count: 9 }),
        at(3, Observation::Passed { signal: Signal::Tasks, value: 11, process: None }),
        at(4, Observation::Passed { signal: Signal::BytesOut, value: 99, process: None }),
    ];
    assert_eq!(replay(config, false, lines).1.alerts, Tally::default());
}

#[test]
fn syscall_rules_are_evaluated_from_counts_less_the_hits() {
    let chroot =
        Event { process: None, subject: Subject::Syscall(Syscall::named("chroot").unwrap()) };
    let lines = vec![at(1, hit(chroot)), second(1, "chroot", 3)];
    let pauses = |rest: &str| {
        replay(&with_rule(&format!("syscall = 'chroot'\n{rest}")), false, lines.clone()).1.pauses
    };
    assert_eq!((pauses("count = 3"), pauses("count = 4")), (1, 0));
    assert_eq!(pauses("count = 2\nunless_program = '/bin/sh'"), 0);
}

#[test]
fn a_paused_sandbox_is_passed_over_until_the_recording_resumes_it() {
    let mut lines = vec![at(1, did(read_of("/a"))), at(2, Observation::Found(RunState::Running))];
    lines.extend([second(1, "read", 1), at(1001, did(read_of("/a"))), second(2, "read", 1)]);
    let config = with_rule("open = '/a'");
    let (bodies, summary) = replay(&config, false, lines.clone());
    assert_eq!(actions(&bodies), [Action::Pause]);
    assert_eq!((summary.alerts.critical, summary.skipped_seconds), (1, 2.0));
    assert_eq!(replay(&config, true, lines.clone()).1.sandbox_seconds, 2.0);

    lines.extend([RunState::Paused, RunState::Running].map(|it| at(2001, Observation::Found(it))));
    lines.push(at(2002, did(read_of("/a"))));
    let (bodies, _) = replay(&config, false, lines);
    assert_eq!(actions(&bodies), [Action::Pause, Action::Resume, Action::Pause]);
}

#[test]
fn kill_after_comes_due_on_the_recordings_clock() {
    let config = with_rule("open = '/a'").replacen("'p'", "'p'\nkill_after = '1m'", 1);
    let seconds = (1..=70).map(|number| second(number, "read", 1));
    let lines = [at(1, did(read_of("/a")))].into_iter().chain(seconds).collect();
    let (bodies, summary) = replay(&config, false, lines);
    assert_eq!(
        (actions(&bodies), summary.sandbox_seconds),
        (vec![Action::Pause, Action::Kill], 0.0)
    );
}

#[test]
fn a_sandbox_that_no_profile_matches_gets_the_default_rules() {
    for config in ["", "[[profile]]\nname = 'other'\nmatch.names = ['other']"] {
        let (_, summary) = replay(config, false, vec![at(1, did(read_of("/root/.ssh/id_rsa")))]);
        assert_eq!(summary.causes["credential-read"].warning, 1, "{config}");
    }
}
