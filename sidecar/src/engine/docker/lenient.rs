//! Parses a response that bollard rejects. bollard drops a whole listing over one unknown container state.

use hyper::Request;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::net::{TcpStream, UnixStream};

use super::endpoint::Endpoint;
use crate::engine::{DESCRIPTOR_RETRY, lacks_descriptors};
use crate::http::exchange;

const MAX_BYTES: usize = 64 << 20;

/// The JSON at `path`, or `None` after any failure.
pub async fn get(endpoint: &Endpoint, path: &str) -> Option<Value> {
    let request = Request::get(path).header("host", "docker").body(String::new()).ok()?;
    let response = match endpoint {
        Endpoint::Unix(socket) => {
            exchange(connect(|| UnixStream::connect(socket)).await?, request, MAX_BYTES).await
        }
        Endpoint::Tcp(address) => {
            exchange(connect(|| TcpStream::connect(address)).await?, request, MAX_BYTES).await
        }
    };
    let response = response.ok().filter(|response| response.status().is_success())?;
    serde_json::from_slice(response.body()).ok()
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
