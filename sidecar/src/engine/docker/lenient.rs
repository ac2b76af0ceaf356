//! Parses a response that bollard rejects. bollard drops a whole listing over one unknown container state.

use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use super::endpoint::Endpoint;
use crate::engine::{DESCRIPTOR_RETRY, lacks_descriptors};

const MAX_BYTES: usize = 64 << 20;

pub async fn get(endpoint: &Endpoint, path: &str) -> Option<Value> {
    match endpoint {
        Endpoint::Unix(socket) => {
            get_over(connect(|| UnixStream::connect(socket)).await?, path).await
        }
        Endpoint::Tcp(address) => {
            get_over(connect(|| TcpStream::connect(address)).await?, path).await
        }
    }
}

/// Waits for a free descriptor, if need be.
async fn connect<S, F: Future<Output = std::io::Result<S>>>(open: impl Fn() -> F) -> Option<S> {
    loop {
        match open().await {
            Err(error) if lacks_descriptors(&error) => tokio::time::sleep(DESCRIPTOR_RETRY).await,
            stream => return stream.ok(),
        }
    }
}

async fn get_over(stream: impl AsyncRead + AsyncWrite + Unpin, path: &str) -> Option<Value> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.ok()?;
    let request = hyper::Request::get(path).header("host", "docker").body(String::new()).ok()?;
    let exchange = async move {
        let answer = sender
            .send_request(request)
            .await
            .ok()
            .filter(|answer| answer.status().is_success())?;
        let body = Limited::new(answer.into_body(), MAX_BYTES).collect().await.ok()?;
        serde_json::from_slice(&body.to_bytes()).ok()
    };
    tokio::join!(exchange, connection).0
}

/// Parses an object whose fields are all optional, leaving out any field that does not parse.
pub fn salvage<T: DeserializeOwned>(object: Value) -> Option<T> {
    T::deserialize(prune(object, &|whole| T::deserialize(whole).is_ok())?).ok()
}

fn prune(value: Value, fits: &dyn Fn(&Value) -> bool) -> Option<Value> {
    if fits(&value) {
        return Some(value);
    }
    let pruned = match value {
        Value::Object(fields) => {
            let fields = fields.into_iter().filter_map(|(key, field)| {
                let field = prune(field, &|field| fits(&json!({ &key: field })))?;
                Some((key, field))
            });
            Value::Object(fields.collect::<Map<_, _>>())
        }
        Value::Array(items) => {
            items.into_iter().filter_map(|item| prune(item, &|item| fits(&json!([item])))).collect()
        }
        _ => return None,
    };
    fits(&pruned).then_some(pruned)
}

#[cfg(test)]
mod tests {
    use bollard::models::ContainerInspectResponse;

    use super::*;

    #[test]
    fn only_the_odd_fields_are_lost() {
        let odd = json!({
            "Id": "a", "RestartCount": "many", "Args": ["x", 1],
            "State": {"Status": "configured", "Running": true},
        });
        let read: ContainerInspectResponse = salvage(odd).unwrap();
        assert_eq!(
            (read.id.unwrap(), read.restart_count, read.args.unwrap()),
            ("a".into(), None, vec!["x".into()])
        );
        assert_eq!(read.state.map(|state| (state.status, state.running)), Some((None, Some(true))));
        assert_eq!(salvage::<ContainerInspectResponse>(json!("text")), None);
    }
}
