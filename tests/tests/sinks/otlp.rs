//! OTLP, decoded with OpenTelemetry's own types. A mock stands in for the collector.

use opentelemetry_proto::tonic::collector::logs::v1::{
    ExportLogsPartialSuccess, ExportLogsServiceRequest, ExportLogsServiceResponse,
};
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::logs::v1::{LogRecord, SeverityNumber};
use prost::Message;
use serde_json::{Value, json};
use sidecar_tests::{Daemon, contains, wait_for};

use crate::receiver::{Receiver, Request};
use crate::support::Scene;

fn decode(request: &Request) -> ExportLogsServiceRequest {
    let decoded = ExportLogsServiceRequest::decode(&request.body[..]).unwrap();
    assert_eq!(
        decoded.encoded_len(),
        request.body.len(),
        "every field is one that OpenTelemetry knows"
    );
    decoded
}

fn records(collector: &Receiver) -> Vec<LogRecord> {
    let resources =
        collector.requests().into_iter().flat_map(|request| decode(&request).resource_logs);
    resources.flat_map(|resource| resource.scope_logs).flat_map(|scope| scope.log_records).collect()
}

fn plain(any: &AnyValue) -> Value {
    match any.value.clone().unwrap() {
        any_value::Value::StringValue(text) => text.into(),
        any_value::Value::BoolValue(truth) => truth.into(),
        any_value::Value::IntValue(number) => number.into(),
        any_value::Value::DoubleValue(number) => number.into(),
        any_value::Value::ArrayValue(list) => list.values.iter().map(plain).collect(),
        any_value::Value::KvlistValue(list) => object(&list.values),
        other => panic!("{other:?}"),
    }
}

fn object(pairs: &[KeyValue]) -> Value {
    pairs.iter().map(|pair| (pair.key.clone(), plain(pair.value.as_ref().unwrap()))).collect()
}

#[test]
fn alerts_responses_and_checkpoints_decode_as_log_records() {
    let (collector, daemon) = (Receiver::up(), Daemon::new().env("OTLP_TOKEN", "a-token"));
    let headers = daemon.files().write("headers", "X-Scope-OrgID: team-7\r\n");
    let keys = format!(
        "level = 'info'\ntoken_env = 'OTLP_TOKEN'\nheaders_file = '{headers}'\nlabels = {{ host = 'node-3' }}"
    );
    let scene = Scene::start(daemon, &collector.table("otlp", &keys));
    scene.alert("info", "notes");
    let _reader = scene.trip();
    let find = |event: &str, severity: SeverityNumber| {
        let is_it =
            |record: &LogRecord| record.event_name == event && record.severity_number() == severity;
        wait_for(event, || records(&collector).into_iter().find(is_it))
    };
    find("sidecar.alert", SeverityNumber::Info);
    for (event, pattern) in [
        ("sidecar.alert", json!({ "level": "critical" })),
        ("sidecar.sandbox.paused", json!({ "action": "pause" })),
    ] {
        let (record, stored) =
            (find(event, SeverityNumber::Fatal), scene.daemon.wait_for_record(pattern));
        let time: jiff::Timestamp = stored["time"].as_str().unwrap().parse().unwrap();
        assert_eq!(i128::from(record.time_unix_nano), time.as_nanosecond());
        assert!(plain(&record.body.unwrap()).as_str().unwrap().contains("/critical/key"));
        let attributes = object(&record.attributes);
        assert_eq!(
            (&attributes["sidecar.record"], &attributes["sidecar.sandbox.name"]),
            (&stored, &json!(scene.name()))
        );
    }
    let checkpoint = plain(&find("sidecar.log.checkpoint", SeverityNumber::Info).body.unwrap());
    assert_eq!(scene.verify_against(checkpoint.as_str().unwrap()), 0);

    let request = &collector.requests()[0];
    let headers =
        ["content-type", "authorization", "x-scope-orgid"].map(|name| &request.headers[name][..]);
    assert_eq!(
        (&request.path[..], headers),
        ("/v1/logs", ["application/x-protobuf", "Bearer a-token", "team-7"])
    );
    let resource = object(&decode(request).resource_logs[0].resource.as_ref().unwrap().attributes);
    assert!(
        contains(&resource, &json!({ "service.name": "sidecar", "host.name": "node-3" })),
        "{resource}"
    );
}

#[test]
fn only_what_the_protocol_allows_is_retried_and_the_rest_is_counted() {
    let collector = Receiver::up();
    let partial_success =
        Some(ExportLogsPartialSuccess { rejected_log_records: 1, error_message: "too old".into() });
    collector.answer("400 Bad Request", "");
    collector.answer("200 OK", ExportLogsServiceResponse { partial_success }.encode_to_vec());
    collector.answer("503 Service Unavailable", "");
    collector.answer("429 Too Many Requests", "");
    let scene = Scene::start(Daemon::new(), &collector.table("otlp", "checkpoint_every = 'off'"));
    let alerts = [("refused", 1), ("rejected", 2), ("delayed", 5)].map(|(name, requests)| {
        let alert = scene.alert("warning", name);
        wait_for(name, || (collector.requests().len() == requests).then_some(alert["seq"].clone()))
    });
    let seqs: Vec<_> = records(&collector)
        .iter()
        .map(|record| object(&record.attributes)["sidecar.seq"].clone())
        .collect();
    assert_eq!(seqs, [0, 1, 2, 2, 2].map(|place| alerts[place].clone()));
    scene.wait_for_status("otlp", |sink| {
        contains(sink, &json!({ "sent": 1, "dropped": 2, "failures": 3, "backlog": 0 }))
    });
}
