//! The gateway's process, and the daemon's link to it.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Stdio;
use std::sync::mpsc;

use tokio::process::{Child, Command};
use tokio::sync::OwnedSemaphorePermit;

use crate::gateway::messages::{self, Order, Report};

/// The most bytes of reports that are read in one turn, and so in one report.
const MAX_READ_BYTES: usize = 256 << 10;

/// An order, its sockets, and the place that a connection holds among its sandbox's until it has been handed over.
type Parcel = (Order, Vec<OwnedFd>, Option<OwnedSemaphorePermit>);

/// Sends orders without waiting. Connections are bounded by their places, and other orders come only with a change.
#[derive(Clone)]
pub struct Orders {
    queue: mpsc::Sender<Parcel>,
    /// Tells this gateway from those before it.
    pub generation: u64,
}

impl Orders {
    pub fn send(&self, order: Order) {
        let _ = self.queue.send((order, Vec::new(), None));
    }

    pub fn hand_over(&self, order: Order, sockets: Vec<OwnedFd>, place: OwnedSemaphorePermit) {
        let _ = self.queue.send((order, sockets, Some(place)));
    }
}

/// Dropping it kills the gateway.
pub struct Link {
    pub orders: Orders,
    reports: tokio::net::UnixStream,
    /// The start of a report whose end has not come.
    partial: Vec<u8>,
    _child: Child,
}

impl Link {
    pub fn start(generation: u64) -> io::Result<Self> {
        let ((orders, its_input), (reports, its_output)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        // This path stays the running program through an upgrade, so both sides speak alike.
        let child = Command::new("/proc/self/exe")
            .arg0("sidecar")
            .args(["gateway", "serve"])
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::from(OwnedFd::from(its_input)))
            .stdout(Stdio::from(OwnedFd::from(its_output)))
            // A terminal's Ctrl-C is for the daemon, which has the gateway's last reports to read.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()?;
        let (queue, parcels) = mpsc::channel::<Parcel>();
        std::thread::Builder::new().name("gateway-orders".into()).spawn(move || {
            parcels
                .iter()
                .try_for_each(|(order, sockets, _place)| messages::send(&orders, &order, &sockets))
        })?;
        reports.set_nonblocking(true)?;
        let reports = tokio::net::UnixStream::from_std(reports)?;
        Ok(Self {
            orders: Orders { queue, generation },
            reports,
            partial: Vec::new(),
            _child: child,
        })
    }

    /// Waits until there may be reports.
    pub async fn readable(&self) {
        let _ = self.reports.readable().await;
    }

    /// The reports that have come. An error says why the gateway is of no more use.
    pub fn read(&mut self) -> Result<Vec<Report>, &'static str> {
        self.partial.reserve(MAX_READ_BYTES.saturating_sub(self.partial.len()));
        match self.reports.try_read_buf(&mut self.partial) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(Vec::new()),
            Ok(0) | Err(_) => return Err("its process ended"),
            Ok(_) => {}
        }
        let whole = memchr::memrchr(b'\n', &self.partial).map_or(0, |end| end + 1);
        let reports: Result<_, _> =
            serde_json::Deserializer::from_slice(&self.partial[..whole]).into_iter().collect();
        self.partial.drain(..whole);
        let fits = self.partial.len() < MAX_READ_BYTES;
        reports.ok().filter(|_| fits).ok_or("it sent a report that cannot be read")
    }
}
