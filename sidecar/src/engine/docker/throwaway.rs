//! A hardened container for one command, which is always removed.

use std::collections::{BTreeSet, HashMap};
use std::pin::Pin;
use std::time::Duration;

use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, HostConfigLogConfig, Mount, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig,
};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, KillContainerOptions,
};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use sidecar_core::model::Description;
use tokio::io::AsyncWrite;

use super::client::Client;
use super::describe::{self, Layout};
use super::{Docker, leftovers};
use crate::engine::{Bind, Details, Error, within};

/// The folder in which the command starts.
pub const WORK: &str = "/work";
/// What each of `/work` and `/tmp` holds, out of the container's memory.
const SCRATCH_BYTES: u64 = 64 << 20;
const TIME_TO_ANSWER: Duration = Duration::from_secs(60);

/// What a [`Throwaway`] runs, and how much it may use.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// An image that the engine has.
    pub image: String,
    /// The program and its arguments, in place of the image's entry point. If empty, the image's own runs.
    pub command: Vec<String>,
    /// Variables, as `NAME=VALUE`.
    pub env: Vec<String>,
    /// Host paths to mount, which must exist. A mount at `/work` or `/tmp` replaces the tmpfs there.
    pub binds: Vec<Bind>,
    /// The engine's network to join. By default, none.
    pub network: Option<String>,
    /// Bytes of memory, with no swap beyond them. By default, 512 MiB.
    pub memory: u64,
    /// CPUs' worth of time. By default, 1.
    pub cpus: f64,
    /// Processes and threads. By default, 256.
    pub tasks: u64,
}

impl Plan {
    /// A plan with the default limits.
    pub fn new(
        image: impl Into<String>,
        command: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            image: image.into(),
            command: command.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            binds: Vec::new(),
            network: None,
            memory: 512 << 20,
            cpus: 1.0,
            tasks: 256,
        }
    }

    /// `volumes` are those that the image declares. Left alone, each would be an unbounded folder on the host's disk.
    fn request(&self, volumes: Vec<String>) -> ContainerCreateBody {
        // To the engine, zero means no limit.
        let limit = |value: u64| Some(i64::try_from(value.max(1)).unwrap_or(i64::MAX));
        let scratch =
            volumes.iter().map(|folder| folder.trim_end_matches('/')).chain([WORK, "/tmp"]);
        let bound = |folder: &str| {
            self.binds.iter().any(|bind| bind.destination.trim_end_matches('/') == folder)
        };
        let scratch: BTreeSet<&str> = scratch.filter(|folder| !bound(folder)).collect();
        let mounts = self.binds.iter().map(|bind| Mount {
            typ: Some(MountType::BIND),
            source: Some(
                std::path::absolute(&bind.source).unwrap_or_default().to_string_lossy().into(),
            ),
            target: Some(bind.destination.clone()),
            read_only: Some(!bind.writable),
            ..Mount::default()
        });
        let host_config = HostConfig {
            network_mode: Some(self.network.clone().unwrap_or("none".into())),
            readonly_rootfs: Some(true),
            mounts: Some(mounts.chain(scratch.into_iter().map(tmpfs)).collect()),
            cap_drop: Some(vec!["ALL".into()]),
            security_opt: Some(vec!["no-new-privileges".into()]),
            memory: limit(self.memory),
            memory_swap: limit(self.memory),
            nano_cpus: limit((self.cpus * 1e9) as u64),
            pids_limit: limit(self.tasks),
            // The engine would keep a copy of all output, however much, on the host's disk.
            log_config: Some(HostConfigLogConfig { typ: Some("none".into()), config: None }),
            ..HostConfig::default()
        };
        ContainerCreateBody {
            image: Some(self.image.clone()),
            entrypoint: (!self.command.is_empty()).then(|| self.command.clone()),
            env: Some(self.env.clone()),
            working_dir: Some(WORK.into()),
            labels: Some(HashMap::from([(leftovers::LABEL.into(), leftovers::this_process())])),
            healthcheck: Some(HealthConfig {
                test: Some(vec!["NONE".into()]),
                ..HealthConfig::default()
            }),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            open_stdin: Some(true),
            stdin_once: Some(true),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        }
    }
}

/// A volume, since some releases of runc give a plain tmpfs the mode of the folder that it covers, and then only
/// root can write to it.
fn tmpfs(folder: &str) -> Mount {
    let flags = format!("nosuid,nodev,mode=1777,size={SCRATCH_BYTES}");
    let options = [("type", "tmpfs"), ("device", "tmpfs"), ("o", &flags)];
    let options =
        Some(options.into_iter().map(|(key, value)| (key.into(), value.into())).collect());
    let driver_config =
        Some(MountVolumeOptionsDriverConfig { name: Some("local".into()), options });
    Mount {
        typ: Some(MountType::VOLUME),
        target: Some(folder.into()),
        volume_options: Some(MountVolumeOptions {
            no_copy: Some(true),
            driver_config,
            ..Default::default()
        }),
        ..Mount::default()
    }
}

/// A running command's standard streams.
pub struct Streams {
    /// The command's input. `shutdown` sends end-of-file.
    pub stdin: Pin<Box<dyn AsyncWrite + Send>>,
    /// The command's output, which ends when it exits. The command blocks while this is not read.
    pub output: BoxStream<'static, Result<Output, Error>>,
}

/// A piece of a command's output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Output {
    /// From its standard output.
    Stdout(Vec<u8>),
    /// From its standard error.
    Stderr(Vec<u8>),
}

/// How a command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ended {
    /// Its exit status: 128 plus the signal's number, if one ended it.
    pub status: u8,
    /// Whether the kernel killed one of its processes at the memory limit.
    pub out_of_memory: bool,
}

/// A container with no network, a read-only root, no capabilities, and limits. Dropping it removes it, and blocks
/// until that is done.
pub struct Throwaway {
    made: Made,
    description: Description,
    details: Details,
    warnings: Vec<String>,
}

impl Throwaway {
    /// Creates the container without starting it, and removes containers that killed processes have left behind.
    pub async fn create(docker: &Docker, plan: &Plan) -> Result<Self, Error> {
        within(TIME_TO_ANSWER, async {
            let client = docker.client().await?;
            let layout = Layout::of(&client.info().await?);
            docker.latest().root.clone_from(&layout.root);
            leftovers::sweep(&client).await;

            let missing = || Error::NoImage(plan.image.clone());
            if !describe::fits_in_url(&plan.image, "_.-/:@") {
                return Err(missing());
            }
            let image = match client.answer(client.api.inspect_image(&plan.image)).await {
                Err(Error::Refused { status: 404, .. }) => return Err(missing()),
                answer => answer?,
            };
            let request =
                plan.request(image.config.and_then(|config| config.volumes).unwrap_or_default());
            let name = Some(leftovers::new_name());
            let options = CreateContainerOptions { name, ..Default::default() };
            let created =
                client.answer(client.api.create_container(Some(options), request)).await?;

            let made = Made { client, id: created.id, removed: false };
            let container = made.client.inspect(&made.id).await?;
            let nameless = || Error::Nonsense("the new container has no id or no config".into());
            Ok(Self {
                description: describe::from_inspection(&container).ok_or_else(nameless)?,
                details: describe::details(&container, &container, &layout),
                warnings: created.warnings,
                made,
            })
        })
        .await
    }

    /// The container's identity.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The container's setup.
    pub fn details(&self) -> &Details {
        &self.details
    }

    /// The engine's warnings about limits that this host cannot set. Show these to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Starts the command. None of its output is missed.
    pub async fn start(&self) -> Result<Streams, Error> {
        let Made { client, id, .. } = &self.made;
        let all = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..Default::default()
        };
        let attached =
            within(TIME_TO_ANSWER, client.answer(client.api.attach_container(id, Some(all))))
                .await?;
        within(TIME_TO_ANSWER, client.answer(client.api.start_container(id, None))).await?;
        let client = client.clone();
        let output = attached.output.map(move |piece| {
            match piece.map_err(|error| client.explain(error))? {
                LogOutput::StdErr { message } => Ok(Output::Stderr(message.into())),
                other => Ok(Output::Stdout(other.into_bytes().into())),
            }
        });
        Ok(Streams { stdin: attached.input, output: output.boxed() })
    }

    /// Sends a signal, by its number, to the command. As a container's first process, it ignores any but SIGKILL
    /// for which it has no handler.
    pub async fn signal(&self, signal: i32) -> Result<(), Error> {
        let Made { client, id, .. } = &self.made;
        let options = KillContainerOptions { signal: signal.to_string() };
        within(TIME_TO_ANSWER, client.answer(client.api.kill_container(id, Some(options)))).await
    }

    /// Waits for the started command to end.
    pub async fn wait(&self) -> Result<Ended, Error> {
        let Made { client, id, .. } = &self.made;
        let status = match client.api.wait_container(id, None).next().await {
            Some(Ok(ended)) => ended.status_code,
            Some(Err(ApiError::DockerContainerWaitError { code, .. })) => code,
            Some(Err(error)) => return Err(client.explain(error)),
            None => return Err(Error::Nonsense("it gave no exit status".into())),
        };
        let container = within(TIME_TO_ANSWER, client.inspect(id)).await.ok();
        let out_of_memory =
            container.and_then(|container| container.state?.oom_killed) == Some(true);
        Ok(Ended { status: u8::try_from(status).unwrap_or(u8::MAX), out_of_memory })
    }

    /// Removes the container, whether running, paused or ended. Read or drop its [`Streams`] first.
    pub async fn remove(mut self) -> Result<(), Error> {
        let removed = leftovers::remove(&self.made.client, &self.made.id).await;
        self.made.removed = true;
        removed
    }
}

struct Made {
    client: Client,
    id: String,
    removed: bool,
}

impl Drop for Made {
    fn drop(&mut self) {
        if self.removed {
            return;
        }
        // This thread may be driving an async runtime, and so cannot block on one.
        let remove = || -> anyhow::Result<()> {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            Ok(runtime.block_on(leftovers::remove(&self.client, &self.id))?)
        };
        if let Ok(Err(error)) = std::thread::scope(|scope| scope.spawn(remove).join()) {
            tracing::warn!("the container {} is left for the next run to remove: {error}", self.id);
        }
    }
}
