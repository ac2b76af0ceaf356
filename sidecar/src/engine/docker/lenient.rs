//! Reads what bollard rejects or leaves out. bollard drops a whole listing over one unknown container state.

use std::io;

use bollard::ClientVersion;
use hyper::body::Bytes;
use hyper::{Request, Response};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use tokio::net::{TcpStream, UnixStream};

use super::endpoint::Endpoint;
use crate::engine::{DESCRIPTOR_RETRY, lacks_descriptors};
use crate::http::exchange;

const MAX_BYTES: usize = 64 << 20;

/// The JSON at `path`, or `None` after any failure. Waits for a free descriptor, if need be.
pub async fn get(endpoint: &Endpoint, path: &str) -> Option<Value> {
    loop {
        match fetch(endpoint, path).await {
            Err(error) if lacks_descriptors(&error) => tokio::time::sleep(DESCRIPTOR_RETRY).await,
            response => return serde_json::from_slice(response.ok()??.body()).ok(),
        }
    }
}

/// The newest version of the API that the engine speaks, if its answer to a ping names one.
pub async fn api_version(endpoint: &Endpoint) -> Option<ClientVersion> {
    let response = fetch(endpoint, "/_ping").await.ok()??;
    let (major, minor) = response.headers().get("api-version")?.to_str().ok()?.split_once('.')?;
    Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
}

/// The response to a GET, if that succeeds. Only a failure to connect is an error.
async fn fetch(endpoint: &Endpoint, path: &str) -> io::Result<Option<Response<Bytes>>> {
    let Ok(request) = Request::get(path).header("host", "docker").body(String::new()) else {
        return Ok(None);
    };
    let response = match endpoint {
        Endpoint::Unix(socket) => {
            exchange(UnixStream::connect(socket).await?, request, MAX_BYTES).await
        }
        Endpoint::Tcp(address) => {
            exchange(TcpStream::connect(address).await?, request, MAX_BYTES).await
        }
    };
    Ok(response.ok().filter(|response| response.status().is_success()))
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
