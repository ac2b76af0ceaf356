//! Which host an alert on traffic names.

use super::*;
use crate::model::HostTraffic;

/// One second, in which each host is sent that much of `signal`.
fn second(rig: &mut Rig, signal: Signal, hosts: &[(&str, u64)]) {
    rig.now = rig.now + SECOND;
    for &(address, amount) in hosts {
        let only = |wanted| if signal == wanted { amount } else { 0 };
        (0..only(Signal::Connects)).for_each(|_| rig.did(connect(address)));
        let carried = HostTraffic {
            endpoint: endpoint(address),
            requests: only(Signal::Requests),
            bytes_out: only(Signal::BytesOut),
            bytes_in: only(Signal::BytesIn),
            inbound: false,
            process: None,
        };
        rig.tell(ONE, Observation::Carried(vec![carried]));
    }
    let sample = Sample {
        span: SECOND,
        counts: [(signal, hosts.iter().map(|(_, amount)| amount).sum())].into(),
        calls: vec![(Syscall::named("read").unwrap(), 2000)],
        ..Sample::default()
    };
    rig.tell(ONE, Observation::Sampled(Box::new(sample)));
}

fn blamed(rig: &Rig, cause: &str) -> Vec<String> {
    let is_wanted =
        |alert: &&AlertRecord| alert.level == Level::Critical && alert.cause.name() == cause;
    let host = |alert: &AlertRecord| {
        let address = alert.evidence.endpoint.as_ref().unwrap().address.to_string();
        assert!(alert.message.contains(&address), "{}", alert.message);
        address
    };
    rig.alerts().filter(is_wanted).map(host).collect()
}

#[test]
fn a_rate_blames_the_host_of_the_runaway_and_not_the_one_with_most_in_all() {
    let usual = [
        (Signal::Connects, 2),
        (Signal::Requests, 2),
        (Signal::BytesOut, 1 << 18),
        (Signal::BytesIn, 1 << 18),
    ];
    for (signal, usual) in usual {
        let mut rig = Rig::new("");
        (0..1000).for_each(|_| second(&mut rig, signal, &[("192.0.2.1", usual)]));
        (0..6).for_each(|_| {
            second(&mut rig, signal, &[("192.0.2.1", usual), ("192.0.2.2", usual * 100)])
        });
        assert_eq!(blamed(&rig, signal.name()), ["192.0.2.2"], "{signal}");
    }
}

#[test]
fn a_spent_allowance_blames_the_host_that_had_most_of_it_despite_a_scan() {
    let mut rig = Rig::new("limits.bytes_sent = 10000");
    second(&mut rig, Signal::BytesOut, &[("192.0.2.1", 9000)]);
    (0..1000).for_each(|n| rig.did(connect(&format!("198.18.{}.{}", n / 250, n % 250))));
    (0..12).for_each(|_| second(&mut rig, Signal::BytesOut, &[("192.0.2.2", 100)]));
    rig.resume(ResumeOptions::default());
    (0..3).for_each(|_| second(&mut rig, Signal::BytesOut, &[("192.0.2.3", 4000)]));
    assert_eq!(blamed(&rig, "limit.bytes_sent"), ["192.0.2.1", "192.0.2.3"]);
}

#[test]
fn the_limit_on_requests_blames_the_busiest_host() {
    let mut rig = Rig::new("limits.requests = 100");
    (0..30).for_each(|_| second(&mut rig, Signal::Requests, &[("192.0.2.1", 1), ("192.0.2.2", 3)]));
    assert_eq!(blamed(&rig, "limit.requests"), ["192.0.2.2"]);
}
