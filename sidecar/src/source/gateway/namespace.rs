//! The gateway's foothold in one of a sandbox's network namespaces: its listeners, and a thread that dials from there.
//!
//! The gateway thus reaches only what the sandbox could, and from the sandbox's own address.

use std::fs::File;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use sidecar_core::model::CgroupId;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;

use super::environment::Environment;
use super::link::Orders;
use crate::gateway::messages::{Dialled, Order};
use crate::kernel;
use crate::store::FileId;

const BACKLOG: i32 = 4096;
/// How long accepting rests after an error, such as a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A connection to a listener, which may or may not be one that the probes turned there.
pub struct Accepted {
    pub sandbox: CgroupId,
    pub from: SocketAddr,
    /// Where to have it dialled on.
    pub dialler: mpsc::Sender<Job>,
    pub client: TcpStream,
    /// Its place among the sandbox's connections that have yet to be handed over.
    pub place: OwnedSemaphorePermit,
}

/// A connection to hand to the gateway.
pub struct Job {
    pub client: TcpStream,
    pub dialled: Dialled,
    pub orders: Orders,
    pub place: OwnedSemaphorePermit,
}

/// What all the namespaces of one sandbox share.
#[derive(Clone)]
pub struct Shared {
    pub sandbox: CgroupId,
    pub environment: Arc<Environment>,
    pub places: Arc<Semaphore>,
    pub accepted: tokio::sync::mpsc::UnboundedSender<Accepted>,
}

/// Dropping it closes the listeners and ends the thread, and so lets the namespace go.
pub struct Namespace {
    pub id: FileId,
    /// How the probes know it.
    pub cookie: u64,
    _accepting: JoinSet<()>,
}

impl Namespace {
    /// Listens on `port` in the namespace that is open as `file`, to which the process `pid` belongs.
    ///
    /// This waits for a new thread to make three calls, none of which can block.
    pub fn enter(file: File, port: u16, pid: Option<u32>, shared: &Shared) -> io::Result<Self> {
        let id = FileId::from(&file.metadata()?);
        let ((dialler, jobs), (done, outcome)) = (mpsc::channel(), mpsc::sync_channel(1));
        let Shared { sandbox, environment, .. } = shared.clone();
        std::thread::Builder::new().name("gateway-dial".into()).spawn(move || {
            let entered = move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network));
            let _ = done.send(entered.and_then(|()| listeners(port)));
            drop(file);
            pid.into_iter().for_each(|pid| environment.read(pid, ""));
            jobs.into_iter().for_each(|job| hand_over(job, sandbox, &environment));
        })?;
        let listeners = outcome.recv().map_err(io::Error::other)??;
        let cookie = kernel::namespace_cookie(&listeners[0])?;
        let mut accepting = JoinSet::new();
        for listener in listeners {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            accepting.spawn(accept(listener, dialler.clone(), shared.clone()));
        }
        Ok(Self { id, cookie, _accepting: accepting })
    }
}

fn socket(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    rustix::net::socket_with(family, SocketType::STREAM, flags, None)
}

fn listeners(port: u16) -> Result<Vec<TcpListener>, Errno> {
    let listen = |address: IpAddr| {
        let socket = socket((address, port).into())?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // The loopback may not be up yet.
        sockopt::set_ip_freebind(&socket, true)?;
        rustix::net::bind(&socket, &SocketAddr::new(address, port))?;
        rustix::net::listen(&socket, BACKLOG).map(|()| TcpListener::from(socket))
    };
    let mut all = vec![listen(Ipv4Addr::LOCALHOST.into())?];
    match listen(Ipv6Addr::LOCALHOST.into()) {
        Err(Errno::AFNOSUPPORT) => {}
        listener => all.push(listener?),
    }
    Ok(all)
}

async fn accept(listener: tokio::net::TcpListener, dialler: mpsc::Sender<Job>, shared: Shared) {
    while let Ok(place) = shared.places.clone().acquire_owned().await {
        let accepted = listener.accept().await;
        let Ok((client, from)) = accepted.and_then(|(it, from)| Ok((it.into_std()?, from))) else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let (sandbox, dialler) = (shared.sandbox, dialler.clone());
        let _ = shared.accepted.send(Accepted { sandbox, from, dialler, client, place });
    }
}

fn hand_over(Job { client, dialled, orders, place }: Job, id: CgroupId, environment: &Environment) {
    let to = SocketAddr::new(dialled.address, dialled.port);
    let server = socket(to).and_then(|server| match rustix::net::connect(&server, &to) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(server),
        Err(error) => Err(error),
    });
    dialled.process.iter().for_each(|process| environment.read(process.pid, &process.exe));
    environment.tell(id, &orders);
    let sockets = [Ok(client.into()), server].into_iter().flatten().collect();
    orders.hand_over(Order::Connect(id, Box::new(dialled)), sockets, place);
}
