//! Notices as OpenTelemetry logs.

mod messages;

use jiff::Timestamp;
use messages::{
    AnyValue, KeyValue, Kind, LogRecord, Pairs, Request, ResourceLogs, Response, Scope, ScopeLogs,
    Values,
};
use prost::Message;
use serde_json::{Value, json};
use sidecar_core::model::Level;

use super::notice::{Notice, Origin};

fn any(value: &Value) -> AnyValue {
    let kind = match value {
        Value::Null => None,
        Value::String(text) => Some(Kind::Text(text.clone())),
        Value::Bool(truth) => Some(Kind::Bool(*truth)),
        Value::Number(number) => {
            number.as_i64().map(Kind::Int).or(number.as_f64().map(Kind::Double))
        }
        Value::Array(items) => {
            Some(Kind::Array(Values { values: items.iter().map(any).collect() }))
        }
        Value::Object(_) => Some(Kind::Object(Pairs { pairs: pairs(value) })),
    };
    AnyValue { kind }
}

/// The fields of `object` that are not null.
fn pairs(object: &Value) -> Vec<KeyValue> {
    let fields = object.as_object().into_iter().flatten();
    let fields = fields.filter(|(_, value)| !value.is_null());
    fields.map(|(key, value)| KeyValue { key: key.clone(), value: any(value) }).collect()
}

fn record(notice: &Notice, now: Timestamp) -> LogRecord {
    let nanoseconds = |time: Timestamp| time.as_nanosecond().try_into().unwrap_or_default();
    let severity = match notice.level {
        Level::Info => 9,
        Level::Warning => 13,
        Level::Critical => 21,
    };
    let (event, sandbox) = (format!("sidecar.{}", notice.topic), json!(notice.sandbox));
    let attributes = json!({
        // Collectors older than the `event_name` field drop it.
        "event.name": event,
        "log.record.uid": notice.id,
        "sidecar.sandbox.id": sandbox["id"],
        "sidecar.sandbox.name": sandbox["name"],
        "sidecar.sandbox.image": sandbox["image"],
        "sidecar.sandbox.profile": sandbox["profile"],
        "k8s.namespace.name": sandbox["pod"]["namespace"],
        "k8s.pod.name": sandbox["pod"]["name"],
        "k8s.pod.uid": sandbox["pod"]["uid"],
        "k8s.container.name": sandbox["pod"]["container"],
        "sidecar.cause": notice.cause,
        "sidecar.count": notice.count,
        "sidecar.reason": notice.reason,
        "sidecar.seq": notice.data["seq"],
        "sidecar.record": notice.note().is_none().then_some(&notice.data),
    });
    LogRecord {
        time: nanoseconds(notice.time),
        severity,
        severity_text: notice.level.name().into(),
        body: any(&notice.note().unwrap_or(&notice.summary).into()),
        attributes: pairs(&attributes),
        observed_time: nanoseconds(now),
        event_name: event,
    }
}

/// An `ExportLogsServiceRequest`.
pub fn body<'a>(
    notices: impl Iterator<Item = &'a Notice>,
    origin: &Origin,
    now: Timestamp,
) -> Vec<u8> {
    let version = env!("CARGO_PKG_VERSION");
    let mut about =
        json!({ "service.name": "sidecar", "service.version": version, "host.name": origin.host });
    for (name, value) in origin.settings.labels.iter().filter(|&(name, _)| name != "host") {
        about[name] = value.as_str().into();
    }
    let scope_logs = ScopeLogs {
        scope: Scope { name: "sidecar".into(), version: version.into() },
        records: notices.map(|notice| record(notice, now)).collect(),
    };
    let resource = Pairs { pairs: pairs(&about) };
    Request { resource_logs: ResourceLogs { resource, scope_logs } }.encode_to_vec()
}

/// How many records an `ExportLogsServiceResponse` says were rejected.
pub fn rejected(answer: &[u8]) -> u64 {
    Response::decode(answer).map_or(0, |response| response.partial_success.rejected)
}
