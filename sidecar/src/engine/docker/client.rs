//! A connection to the engine, with errors that say what to do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::models::{ContainerInspectResponse, ContainerSummary, EventMessage, SystemInfo};
use bollard::query_parameters::ListContainersOptions;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sidecar_core::model::text::abridged;

use super::endpoint::Endpoint;
use super::images::{self, Names};
use super::{describe, lenient};
use crate::engine::{Error, lacks_descriptors, within};
use crate::http::root_cause;

/// The longest that any request waits for the start of its answer.
const LAST_RESORT: Duration = Duration::from_secs(300);
const TIME_TO_CONNECT: Duration = Duration::from_secs(3);

pub struct Podman {
    /// Where Podman keeps its running containers' files.
    pub folder: PathBuf,
    /// Whether Podman streams its events from a file, which it polls only four times a second.
    pub has_late_events: bool,
}

#[derive(Clone)]
pub struct Client {
    pub api: bollard::Docker,
    pub host: String,
    endpoint: Endpoint,
    hint: &'static str,
}

impl Client {
    pub async fn connect(host: &str, hint: &'static str) -> Result<Self, Error> {
        let endpoint = Endpoint::parse(host).map_err(Error::Endpoint)?;
        let (seconds, newest) = (LAST_RESORT.as_secs(), bollard::API_DEFAULT_VERSION);
        let open = |version| match &endpoint {
            Endpoint::Unix(path) => bollard::Docker::connect_with_unix(path, seconds, &version),
            Endpoint::Tcp(address) => {
                bollard::Docker::connect_with_http(address, seconds, &version)
            }
        };
        // bollard would ask for `/version`, for which Podman searches the host's package database.
        let agreed = async {
            match lenient::api_version(&endpoint).await {
                Some(theirs) => open(if theirs < *newest { theirs } else { *newest }),
                None => open(*newest)?.negotiate_version().await,
            }
        };
        let api = within(TIME_TO_CONNECT, async {
            agreed.await.map_err(|error| explain(host, hint, error))
        })
        .await?;
        Ok(Self { api, host: host.into(), endpoint, hint })
    }

    pub fn socket(&self) -> Option<&Path> {
        match &self.endpoint {
            Endpoint::Unix(path) => Some(Path::new(path)),
            Endpoint::Tcp(_) => None,
        }
    }

    pub fn explain(&self, error: ApiError) -> Error {
        explain(&self.host, self.hint, error)
    }

    pub async fn answer<T>(
        &self,
        request: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, Error> {
        request.await.map_err(|error| self.explain(error))
    }

    pub async fn info(&self) -> Result<SystemInfo, Error> {
        self.salvaged(self.api.info().await, "/info").await
    }

    /// The settings that Podman reports only through its own API.
    pub async fn podman(&self) -> Option<Podman> {
        let info = lenient::get(&self.endpoint, "/v3.0.0/libpod/info").await?;
        let store = &info["store"];
        let (root, driver) = (store["runRoot"].as_str()?, store["graphDriverName"].as_str()?);
        Some(Podman {
            folder: Path::new(root).join(format!("{driver}-containers")),
            has_late_events: info["host"]["eventLogger"] == "file",
        })
    }

    /// A container's `create` event, straight from Podman's event file. Unlike an inspection, this
    /// does not wait for the start.
    pub async fn podman_creation(&self, id: &str) -> Option<EventMessage> {
        let id = Some(id).filter(|id| describe::is_id(id))?;
        let filters =
            format!("%7B%22container%22:%5B%22{id}%22%5D,%22event%22:%5B%22create%22%5D%7D");
        let path = format!("/events?stream=false&filters={filters}");
        lenient::salvage(lenient::get(&self.endpoint, &path).await?)
    }

    /// The runtime of a Podman container. Through Docker's API, Podman calls every runtime `oci`.
    pub async fn podman_runtime(&self, id: &str) -> Option<String> {
        let path = format!("/v3.0.0/libpod/containers/{id}/json");
        Some(lenient::get(&self.endpoint, &path).await?["OCIRuntime"].as_str()?.into())
    }

    pub async fn inspect(&self, id: &str) -> Result<ContainerInspectResponse, Error> {
        self.salvaged(self.api.inspect_container(id, None).await, &format!("/containers/{id}/json"))
            .await
    }

    /// The names of every image.
    pub async fn images(&self) -> Option<Vec<Names>> {
        let all = lenient::get(&self.endpoint, "/images/json").await?;
        Some(all.as_array()?.iter().filter_map(images::names_in).collect())
    }

    /// The names of the image that has this name or id.
    pub async fn image(&self, reference: &str) -> Option<Names> {
        let reference = Some(reference).filter(|it| describe::fits_in_url(it, "_.-/:@"))?;
        images::names_in(&lenient::get(&self.endpoint, &format!("/images/{reference}/json")).await?)
    }

    /// Every container, stopped ones too, newest first.
    pub async fn list(&self) -> Result<Vec<ContainerSummary>, Error> {
        let all = ListContainersOptions { all: true, ..Default::default() };
        match self.answer(self.api.list_containers(Some(all))).await {
            Err(Error::Nonsense(why)) => {
                match lenient::get(&self.endpoint, "/containers/json?all=true").await {
                    Some(Value::Array(all)) => {
                        Ok(all.into_iter().filter_map(lenient::salvage).collect())
                    }
                    _ => Err(Error::Nonsense(why)),
                }
            }
            answer => answer,
        }
    }

    async fn salvaged<T: DeserializeOwned>(
        &self,
        answer: Result<T, ApiError>,
        path: &str,
    ) -> Result<T, Error> {
        match answer.map_err(|error| self.explain(error)) {
            Err(odd @ Error::Nonsense(_)) => {
                lenient::get(&self.endpoint, path).await.and_then(lenient::salvage).ok_or(odd)
            }
            answer => answer,
        }
    }
}

fn explain(host: &str, hint: &str, error: ApiError) -> Error {
    let unreachable = |why: &str| Error::Unreachable { at: host.into(), why: why.into() };
    match error {
        ApiError::DockerResponseServerError { status_code, message } => {
            Error::Refused { status: status_code, message: abridged(message.trim(), 400).into() }
        }
        ApiError::RequestTimeoutError => Error::Slow(LAST_RESORT),
        ApiError::JsonDataError { .. }
        | ApiError::JsonSerdeError { .. }
        | ApiError::APIVersionParseError {} => {
            Error::Nonsense(abridged(&error.to_string(), 400).into())
        }
        ApiError::SocketNotFoundError(_) => {
            unreachable(&format!("there is no such socket; {hint}"))
        }
        _ => {
            let cause = root_cause(&error);
            if cause.downcast_ref().is_some_and(lacks_descriptors) {
                return Error::NoDescriptors;
            }
            match cause.downcast_ref().map(std::io::Error::kind) {
                Some(std::io::ErrorKind::PermissionDenied) => {
                    unreachable("permission denied; run this as root")
                }
                Some(std::io::ErrorKind::ConnectionRefused) => {
                    unreachable(&format!("nothing listens there; {hint}"))
                }
                _ => unreachable(&format!("the connection broke ({cause})")),
            }
        }
    }
}
