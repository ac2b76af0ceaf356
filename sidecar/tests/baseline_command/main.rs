//! Baselines on disk, and `sidecar baseline`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use serde_json::Value;
use sidecar::store::Lock;
use sidecar::store::baselines::{self, Change};
use sidecar_core::config::BaselineSettings;
use sidecar_core::detect::learned::{Baseline, BaselineKey, Learning, Stored, Thing, Tracker};
use sidecar_core::model::{Level, Signal, Tick};
use tempfile::{TempDir, tempdir};

/// Forty seconds of 50 opens a second by `/bin/cat`, with a warm-up of thirty.
const V1: &str = include_str!("fixtures/v1.json");

fn restored(json: &str) -> (BaselineKey, Baseline) {
    Stored::from_json(json.as_bytes()).unwrap().restore().unwrap()
}

/// A state folder with the fixture saved under each of these images.
fn state(images: &[&str]) -> TempDir {
    let (folder, (key, baseline)) = (tempdir().unwrap(), restored(V1));
    for &image in images {
        let key = BaselineKey { image: image.into(), ..key.clone() };
        baselines::save(folder.path(), &Stored::of(&key, &baseline)).unwrap();
    }
    folder
}

fn command(state: &Path, args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_sidecar"));
    command.arg("--state-dir").arg(state).arg("baseline").args(args).current_dir(state);
    command
}

#[track_caller]
fn run(state: &Path, args: &[&str]) -> String {
    let output = command(state, args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn refused(state: &Path, args: &[&str]) -> String {
    let Output { status, stderr, .. } = command(state, args).output().unwrap();
    assert_eq!(status.code(), Some(2));
    String::from_utf8(stderr).unwrap()
}

#[test]
fn the_first_format_still_loads_and_trips_a_runaway() {
    let (key, mut baseline) = restored(V1);
    assert_eq!(key.to_string(), "coder/agent");
    assert!(baseline.knows(Thing::Program("/bin/cat")));
    let (settings, mut tracker) = (toml::from_str("warmup = '30s'").unwrap(), Tracker::default());
    let tick = Tick {
        span: Duration::from_secs(1),
        readings: [(Signal::Opens, 9e4)].into_iter().collect(),
    };
    let findings =
        (0..4).flat_map(|_| baseline.observe(&mut tracker, &settings, &tick, Learning::default()));
    assert_eq!(findings.map(|finding| finding.level).collect::<Vec<_>>(), [Level::Critical]);
}

#[test]
fn a_released_baseline_is_found_steady_and_keeps_all_that_it_had() {
    let (key, baseline) = restored(V1);
    assert!(baseline.is_steady() && baseline.destinations().is_empty());
    let saved = Stored::of(&key, &baseline).to_json();
    assert!(restored(&saved).1.is_steady());
    let (before, after): (Value, Value) = (V1.parse().unwrap(), saved.parse().unwrap());
    for (field, value) in before.as_object().unwrap() {
        assert_eq!(&after[field], value, "{field}");
    }
}

#[test]
fn the_fullest_baseline_is_under_a_mebibyte() {
    let (key, mut baseline) = restored(V1);
    let (settings, mut tracker) = (BaselineSettings::default(), Tracker::default());
    for number in 0..3000_u32 {
        let word: String = number.to_string().bytes().map(|digit| char::from(digit + 55)).collect();
        let path = format!("/{}", word.repeat(9)).repeat(5);
        let word = format!("{}.", word.repeat(4)).repeat(9);
        let to = serde_json::from_value(
            serde_json::json!({"address": "::1", "port": number, "protocol": "tcp"}),
        )
        .unwrap();
        let paths =
            [Thing::Program, Thing::Read, Thing::Written, Thing::Deleted].map(|thing| thing(&path));
        for thing in paths.into_iter().chain([
            Thing::Name(&word),
            Thing::Destination(&to),
            Thing::Listener(&to),
        ]) {
            baseline.observe_thing(&mut tracker, &settings, thing, Learning::default());
        }
    }
    // No run fills every bin with the largest count that fading allows, so this is an upper bound.
    let mut json: Value = Stored::of(&key, &baseline).to_json().parse().unwrap();
    let mut column = json["signals"]["opens"].clone();
    let mut norm = column["windows"][0].clone();
    (norm["averages"], norm["lasting"]) = (vec![1 << 20; 161].into(), vec![1 << 20; 161].into());
    (column["windows"], column["start"]) = (vec![norm.clone(); 7].into(), norm);
    Signal::ALL.iter().for_each(|signal| json["signals"][signal.name()] = column.clone());
    let size = Stored::of(&key, &restored(&json.to_string()).1).to_json().len();
    assert!((700_000..1_000_000).contains(&size), "{size}");
}

#[test]
fn a_baseline_stops_growing_however_long_it_runs() {
    let (key, mut baseline) = restored(V1);
    let (settings, mut random) =
        (toml::from_str("warmup = '100years'").unwrap(), fastrand::Rng::with_seed(1));
    let mut size_after = |ticks| {
        let mut tracker = Tracker::default();
        for _ in 0..ticks {
            let readings =
                Signal::ALL.iter().map(|&signal| (signal, 1e18_f64.powf(random.f64()))).collect();
            let tick = Tick { span: Duration::from_secs(21_600), readings };
            baseline.observe(&mut tracker, &settings, &tick, Learning::default());
        }
        Stored::of(&key, &baseline).to_json().len()
    };
    let (early, late) = (size_after(300), size_after(900));
    assert!(late < early * 5 / 4 && late < 256 << 10, "{early} {late}");
}

#[test]
fn damaged_files_are_set_aside_and_the_rest_load() {
    let state = state(&["a/b", "a-b"]);
    let folder = state.path().join("baselines");
    fs::write(folder.join("torn.json"), &V1[..100]).unwrap();
    fs::write(folder.join("later.json"), r#"{"v":2}"#).unwrap();
    let loaded = baselines::load_all(state.path()).unwrap();
    assert_eq!(loaded.baselines.len(), 2);
    let problems: Vec<_> = loaded.problems.iter().map(ToString::to_string).collect();
    assert!(
        problems[0].contains("later.json is a baseline in format 2")
            && problems[1].contains("set aside")
    );
    assert_eq!(fs::read_to_string(folder.join("torn.json.unusable")).unwrap(), V1[..100]);
    assert!(baselines::load_all(state.path()).unwrap().problems.is_empty());
}

#[test]
fn show_lists_baselines_and_tells_what_one_has_learned() {
    let state = state(&["a", "b\u{1b}"]);
    let listed = "coder/a: warm, steady, 40s learned\ncoder/b\\u{1b}: warm, steady, 40s learned\n";
    assert_eq!(run(state.path(), &["show"]), listed);
    let shown = run(state.path(), &["show", "coder/a"]);
    assert!(shown.contains("/bin/cat") && shown.contains("opens"), "{shown}");
    let json: Value = run(state.path(), &["show", "coder/a", "--json"]).parse().unwrap();
    assert_eq!((&json["warm"], &json["signals"]["opens"]["mean"]), (&true.into(), &50.0.into()));
    assert!(refused(state.path(), &["show", "codr"]).contains("there are: coder/a, "));
}

#[test]
fn reset_forgets_only_what_is_named() {
    let state = state(&["a", "b", "c"]);
    refused(state.path(), &["reset"]);
    assert_eq!(run(state.path(), &["reset", "coder/a"]), "reset coder/a\n");
    assert_eq!(run(state.path(), &["reset", "--all"]), "reset coder/b\nreset coder/c\n");
    assert!(run(state.path(), &["show"]).contains("no baselines"));
}

#[test]
fn an_export_merges_into_another_state_folder_also_when_laid_out() {
    let (from, to) = (state(&["a", "b"]), state(&["a"]));
    let export = run(from.path(), &["export"]);
    let laid_out = export.lines().map(|line| format!("{:#}\r\n", line.parse::<Value>().unwrap()));
    fs::write(to.path().join("one"), &export).unwrap();
    fs::write(to.path().join("two"), format!("\u{feff}{}", laid_out.collect::<String>())).unwrap();
    fs::write(to.path().join("torn"), &export[..export.len() - 9]).unwrap();
    assert!(refused(to.path(), &["merge", "one", "torn"]).contains("torn is not a baseline"));
    assert_eq!(run(to.path(), &["merge", "--missing", "torn"]), "");
    run(to.path(), &["merge", "one", "two"]);
    let listed = "coder/a: warm, steady, 2m learned\ncoder/b: warm, steady, 1m 20s learned\n";
    assert_eq!(run(to.path(), &["show"]), listed);
}

#[test]
fn a_change_waits_for_the_daemon_that_holds_the_folder() {
    let (state, (key, mut held)) = (state(&["agent"]), restored(V1));
    let _lock = Lock::take(state.path()).unwrap();
    let mut reset =
        command(state.path(), &["reset", "coder"]).stdout(Stdio::null()).spawn().unwrap();
    let mut taken = Vec::new();
    while reset.try_wait().unwrap().is_none() {
        let apply = |change: Change| {
            taken.push(change.key().clone());
            change.apply(state.path(), &mut held)
        };
        assert!(baselines::take_inbox(state.path(), apply).is_empty());
        std::thread::sleep(Duration::from_millis(10));
    }
    assert!(reset.wait().unwrap().success());
    assert_eq!((taken, held.band(Signal::Opens)), (vec![key], None));
    assert!(baselines::read_all(state.path()).unwrap().baselines.is_empty());
}
