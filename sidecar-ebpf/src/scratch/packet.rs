//! The packet that a probe is reading.

use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::generated as helpers;
use sidecar_common::Shared;
use sidecar_common::net::Address;

use crate::abi::{SOCK_RAW, SOCK_STREAM};
use crate::kernel::follow;

pub const SYN: u8 = 0x02;
pub const ACK: u8 = 0x10;

/// What the hooks need of a packet and its socket.
#[repr(C)]
pub struct Packet {
    pub raw: [Shared<u64>; 5],
    /// The socket's address. The verifier allows no arithmetic on it until it has been stored.
    pub sock: Shared<u64>,
    pub local: Shared<Address>,
    /// The address that the socket is bound to.
    pub bound: Shared<Address>,
    /// Where the payload starts.
    pub start: Shared<u32>,
    /// The payload's length.
    pub length: Shared<u32>,
    /// The sequence number of the payload's first byte.
    pub sequence: Shared<u32>,
    pub socket_type: Shared<u32>,
    pub state: Shared<u32>,
    pub interface: Shared<u32>,
    /// The size of each datagram, where one call sent several.
    pub segment: Shared<u32>,
    pub local_port: Shared<u16>,
    pub tcp_flags: Shared<u8>,
}

impl Packet {
    #[inline(always)]
    pub fn is_stream(&self) -> bool {
        self.socket_type.get() == SOCK_STREAM
    }

    #[inline(always)]
    pub fn is_syn(&self) -> bool {
        self.tcp_flags.get() & SYN != 0
    }

    /// Whether the kernel itself sent the packet. A network namespace has raw sockets for IPv6's neighbour discovery
    /// and multicast reports, which belong to the cgroup that made the namespace, and have no file.
    #[inline(always)]
    pub fn is_kernels_own(&self) -> bool {
        self.socket_type.get() == SOCK_RAW && {
            let socket = follow!(self.sock.get(), sock_socket as u64);
            socket != 0 && follow!(socket, socket_file as u64) == 0
        }
    }

    /// Loads `size` bytes from `offset`, or zeros, and gives their first word.
    #[inline(always)]
    pub fn load(&self, buffer: *mut __sk_buff, offset: u32, size: u32) -> u64 {
        // SAFETY: the pointer is the program's context, and the verifier holds the size to the scratch buffer.
        unsafe { helpers::bpf_skb_load_bytes(buffer.cast(), offset, self.raw.as_ptr() as _, size) };
        self.raw[0].get()
    }
}
