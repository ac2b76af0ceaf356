//! A notice as a JSON webhook, signed as Standard Webhooks specifies.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::Sha256;

use super::Origin;
use super::notice::Notice;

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

/// The headers that name a message and sign it with each of `keys`.
pub fn headers(
    id: &str,
    now: Timestamp,
    body: &[u8],
    keys: &[Vec<u8>],
) -> Vec<(&'static str, String)> {
    let time = now.as_second().to_string();
    let sign = |key: &Vec<u8>| {
        let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        let mac = mac.chain_update(format!("{id}.{time}.")).chain_update(body);
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    };
    let signatures = keys.iter().map(sign).collect::<Vec<_>>().join(" ");
    let mut headers = vec![("webhook-id", id.into()), ("webhook-timestamp", time)];
    headers.extend((!keys.is_empty()).then_some(("webhook-signature", signatures)));
    headers
}
