//! Only a baseline that has seen steady real work judges local effort.

use sidecar_core::detect::learned::Stored;
use sidecar_core::model::Signal;

use crate::agents::*;
use crate::fleet::{Fleet, Work, work};

fn spinning() -> Work {
    work(|_, _, second| {
        second.compute(1.0);
        second.read(20_000);
    })
}

#[test]
fn heavy_jobs_do_not_warn_against_agents_light_commands_or_idle_servers() {
    for (name, mut fleet) in baselines().step_by(3) {
        let batch = work(|age, _, second| {
            (0..25).for_each(|file| second.run(&format!("convert {age}-{file}.png"), 12));
        });
        let clean_up =
            work(|age, _, second| second.count(Signal::Deletes, u32::from(age == 9) * 50_000));
        for (seconds, job) in [(700, spinning()), (20, batch), (20, clean_up)] {
            assert_eq!(fleet.try_out(seconds, job), [], "{name}");
        }
        assert!(!fleet.baseline().steady, "{name}");
    }
}

#[test]
fn a_job_that_makes_its_baseline_steady_is_not_tripped_by_that() {
    let mut fleet = warmed_by(idle, 0);
    fleet.end_all();
    assert_eq!(fleet.try_out(3000, spinning()), []);
}

#[test]
fn services_of_every_sort_earn_a_trip_within_five_seconds() {
    let shell_loop = || {
        work(|_, _, second| {
            (0..5).for_each(|_| second.run("cat /etc/hostname", 3));
            (0..5).for_each(|_| second.run("sleep 0.2", 2));
        })
    };
    let client = || api_loop(MODEL, 2, CHAT, false);
    for kind in [service as fn() -> Work, shell_loop, client] {
        let mut fleet = warmed_by(kind, 0);
        assert!(fleet.baseline().steady);
        assert!(fleet.trip(5, spinning()).is_some());
        let (_, alert) = fleet.trip(5, api_loop(MODEL, 200, CHAT, true)).unwrap();
        assert!(alert.message.contains("model.test") && alert.message.contains("loop.py"));
    }
}

#[test]
fn a_service_s_baseline_outgrows_a_runaway_in_its_warm_up() {
    let mut fleet = Fleet::new(0);
    let runaway = fleet.start(spinning());
    (0..4).for_each(|_| _ = fleet.start(service()));
    fleet.pass(30);
    fleet.end(runaway);
    assert!(!fleet.baseline().steady);
    fleet.pass(90);
    assert!(fleet.trip(5, spinning()).is_some());
}

#[test]
fn a_baseline_stored_without_its_share_of_work_is_classed_by_its_rates() {
    for (kind, is_steady) in [(service as fn() -> Work, true), (light, false), (coding, false)] {
        let fleet = warmed_by(kind, 0);
        let (key, baseline) = fleet.pipeline.each_baseline().next().unwrap();
        let mut json: serde_json::Value = Stored::of(key, baseline).to_json().parse().unwrap();
        json.as_object_mut().unwrap().remove("work").unwrap();
        let stored = Stored::from_json(json.to_string().as_bytes()).unwrap();
        assert_eq!(stored.restore().unwrap().1.is_steady(), is_steady);
    }
}
