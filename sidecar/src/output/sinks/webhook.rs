//! A notice as a JSON webhook.

use serde_json::{Value, json};

use super::notice::{Notice, Origin};

pub fn body(notice: &Notice, origin: &Origin) -> Value {
    let mut body = json!({
        "v": 1,
        "id": notice.id,
        "type": notice.topic,
        "timestamp": notice.time,
        "host": origin.host,
        "labels": origin.settings.labels,
        "level": notice.level,
        "sandbox": notice.sandbox,
        "summary": notice.summary,
        "reason": notice.reason,
        "count": notice.count,
        "data": notice.data,
    });
    body.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    body
}
