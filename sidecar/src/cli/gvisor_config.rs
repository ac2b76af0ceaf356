//! `sidecar gvisor-config`.

use std::io::Write;

use super::{Common, Exit, Usage};
use crate::source::gvisor;

pub fn run(common: &Common) -> anyhow::Result<Exit> {
    let socket = common.load_config()?.daemon.gvisor_socket.ok_or_else(|| {
        Usage("the config names no socket for gVisor; add gvisor_socket = \"/run/sidecar/gvisor.sock\" to [daemon]".into())
    })?;
    writeln!(std::io::stdout(), "{}", gvisor::session(&socket))?;
    Ok(Exit::DONE)
}
