//! Notices as OpenTelemetry logs. Field numbers are those of `opentelemetry/proto/logs/v1/logs.proto`.

use jiff::Timestamp;
use serde_json::{Value, json};
use sidecar_core::model::Level;

use super::Origin;
use super::notice::Notice;
use super::protobuf::{self, Message};

/// An `AnyValue`.
fn any(value: &Value) -> Message {
    let (any, inner) = (Message::default(), Message::default());
    match value {
        Value::Null => any,
        Value::String(text) => any.text(1, text),
        Value::Bool(truth) => any.number(2, (*truth).into()),
        Value::Number(number) => match number.as_i64() {
            Some(whole) => any.number(3, whole as u64),
            None => any.fixed(4, number.as_f64().unwrap_or_default().to_bits()),
        },
        Value::Array(items) => any.message(5, inner.repeated(1, items.iter().map(self::any))),
        Value::Object(_) => any.message(6, inner.repeated(1, pairs(value))),
    }
}

/// A `KeyValue` for each field of `object` that is not null.
fn pairs(object: &Value) -> impl Iterator<Item = Message> {
    let fields = object.as_object().into_iter().flatten();
    let fields = fields.filter(|(_, value)| !value.is_null());
    fields.map(|(key, value)| Message::default().text(1, key).message(2, any(value)))
}

/// A `LogRecord`.
fn record(notice: &Notice, now: Timestamp) -> Message {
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
    Message::default()
        .fixed(1, nanoseconds(notice.time))
        .number(2, severity)
        .text(3, notice.level.name())
        .message(5, any(&notice.note().unwrap_or(&notice.summary).into()))
        .repeated(6, pairs(&attributes))
        .fixed(11, nanoseconds(now))
        .text(12, &event)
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
    let scope = Message::default()
        .message(1, Message::default().text(1, "sidecar").text(2, version))
        .repeated(2, notices.map(|notice| record(notice, now)));
    let resource = Message::default().message(1, Message::default().repeated(1, pairs(&about)));
    Message::default().message(1, resource.message(2, scope)).0
}

/// How many records an `ExportLogsServiceResponse` says were rejected.
pub fn rejected(answer: &[u8]) -> u64 {
    let partial_success = protobuf::read(answer, 1);
    partial_success.and_then(|(_, fields)| protobuf::read(fields, 1)).map_or(0, |(count, _)| count)
}
