//! The fields that we use of CRI's `runtime.v1` and of containerd's own API. The decoder skips the others.

use std::collections::BTreeMap;

use prost::Message;

pub const CONTAINER_RUNNING: i32 = 1;
pub const TASK_RUNNING: i32 = 2;
pub const TASK_PAUSED: i32 = 4;

/// Any request whose only field is a name. An empty name asks for everything.
#[derive(Clone, Message)]
pub struct Named {
    #[prost(string, tag = "1")]
    pub id: String,
}

/// `ContainerStatusRequest` and `PodSandboxStatusRequest`.
#[derive(Clone, Message)]
pub struct StatusRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(bool, tag = "2")]
    pub verbose: bool,
}

#[derive(Clone, Message)]
pub struct Version {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

/// `ListContainersRequest`.
#[derive(Clone, Message)]
pub struct ListRequest {
    #[prost(message, optional, tag = "1")]
    filter: Option<ContainerFilter>,
}

impl ListRequest {
    /// Asks for the containers in the state `CONTAINER_CREATED`, which is 0 and so an empty message.
    pub fn of_created() -> Self {
        Self { filter: Some(ContainerFilter { state: Some(()) }) }
    }
}

#[derive(Clone, Message)]
struct ContainerFilter {
    #[prost(message, optional, tag = "2")]
    state: Option<()>,
}

#[derive(Clone, Message)]
pub struct Containers {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Container>,
}

#[derive(Clone, Message)]
pub struct Container {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    /// The first field of the metadata is the container's name.
    #[prost(message, optional, tag = "3")]
    pub metadata: Option<Named>,
    /// Its image's id, or a digest.
    #[prost(string, tag = "5")]
    pub image_ref: String,
    #[prost(int32, tag = "6")]
    pub state: i32,
    #[prost(int64, tag = "7")]
    pub created_at: i64,
}

#[derive(Clone, Message)]
pub struct ContainerAnswer {
    #[prost(message, optional, tag = "1")]
    pub status: Option<ContainerStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub info: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct ContainerStatus {
    #[prost(message, optional, tag = "8")]
    pub image: Option<Named>,
    /// One of its image's digests, or else its id.
    #[prost(string, tag = "9")]
    pub image_ref: String,
    #[prost(message, repeated, tag = "14")]
    pub mounts: Vec<Mount>,
}

#[derive(Clone, Message)]
pub struct ImageRequest {
    #[prost(message, optional, tag = "1")]
    pub image: Option<Named>,
}

#[derive(Clone, Message)]
pub struct ImageAnswer {
    #[prost(message, optional, tag = "1")]
    pub image: Option<Image>,
}

#[derive(Clone, Message)]
pub struct Image {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, repeated, tag = "2")]
    pub repo_tags: Vec<String>,
    #[prost(string, repeated, tag = "3")]
    pub repo_digests: Vec<String>,
}

#[derive(Clone, Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub container_path: String,
    #[prost(string, tag = "2")]
    pub host_path: String,
    #[prost(bool, tag = "3")]
    pub readonly: bool,
}

#[derive(Clone, Message)]
pub struct PodAnswer {
    #[prost(message, optional, tag = "1")]
    pub status: Option<PodStatus>,
    #[prost(btree_map = "string, string", tag = "2")]
    pub info: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct PodStatus {
    #[prost(message, optional, tag = "2")]
    pub metadata: Option<PodMetadata>,
    #[prost(btree_map = "string, string", tag = "7")]
    pub labels: BTreeMap<String, String>,
    #[prost(string, tag = "9")]
    pub runtime_handler: String,
    #[prost(message, optional, tag = "5")]
    pub network: Option<PodNetwork>,
}

#[derive(Clone, Message)]
pub struct PodMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Clone, Message)]
pub struct PodNetwork {
    #[prost(string, tag = "1")]
    pub ip: String,
    #[prost(message, repeated, tag = "2")]
    pub additional_ips: Vec<Named>,
}

#[derive(Clone, Message)]
pub struct TaskAnswer {
    #[prost(message, optional, tag = "1")]
    pub process: Option<Task>,
}

#[derive(Clone, Message)]
pub struct Task {
    #[prost(int32, tag = "4")]
    pub status: i32,
}

#[derive(Clone, Message)]
pub struct Subscription {
    #[prost(string, repeated, tag = "1")]
    pub filters: Vec<String>,
}

#[derive(Clone, Message)]
pub struct Envelope {
    #[prost(string, tag = "3")]
    pub topic: String,
    #[prost(message, optional, tag = "4")]
    pub event: Option<AnyEvent>,
}

impl Envelope {
    pub fn container(&self) -> String {
        self.event.clone().and_then(|event| event.value).unwrap_or_default().id
    }
}

/// Every event that we ask for begins with its container's id.
#[derive(Clone, Message)]
pub struct AnyEvent {
    #[prost(message, optional, tag = "2")]
    pub value: Option<Named>,
}

/// containerd's `GetContainerResponse`.
#[derive(Clone, Message)]
pub struct StoredAnswer {
    #[prost(message, optional, tag = "1")]
    pub container: Option<Stored>,
}

#[derive(Clone, Message)]
pub struct Stored {
    #[prost(string, tag = "3")]
    pub image: String,
    /// The first field of a runtime is its name.
    #[prost(message, optional, tag = "4")]
    pub runtime: Option<Named>,
    #[prost(message, optional, tag = "5")]
    pub spec: Option<AnyJson>,
}

#[derive(Clone, Message)]
pub struct AnyJson {
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
}
