//! Steps that use the network.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::Duration;
use std::{mem, thread};

use crate::step::{Step, bad_usage};
use crate::{sys, uring};

/// How long a client waits for a peer that says nothing.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(10);

/// A plain blocking connect, as most programs make it, that gives up after [`PEER_TIMEOUT`].
pub fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = unconnected(address)?;
    sys::connect(&stream, &sys::socket_address(address))?;
    Ok(stream)
}

fn unconnected(peer: SocketAddr) -> io::Result<TcpStream> {
    const SOCK_STREAM: usize = 1;
    let stream = TcpStream::from(sys::socket(sys::family(peer), SOCK_STREAM, 0)?);
    stream.set_write_timeout(Some(PEER_TIMEOUT))?;
    stream.set_read_timeout(Some(PEER_TIMEOUT))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub fn tcp(step: &Step) -> io::Result<()> {
    let address = step.value(0);
    let mut stream = match step.text("via") {
        None => connect(address)?,
        Some("uring") => {
            let stream = unconnected(address)?;
            uring::connect(&stream, &sys::socket_address(address))?;
            stream
        }
        Some(other) => bad_usage(&format!("cannot connect via {other}")),
    };
    let request = vec![b'x'; step.option("send").unwrap_or(0)];
    let mut reply = vec![0; step.option("receive").unwrap_or(0)];
    let pause = Duration::from_secs_f64(step.option("pause").unwrap_or(0.0));
    let turns = step.option("turns").unwrap_or(1);
    for _ in 0..turns {
        stream.write_all(&request)?;
        stream.read_exact(&mut reply)?;
        thread::sleep(pause);
    }
    writeln!(io::stdout(), "tcp: sent {}, received {}", turns * request.len(), turns * reply.len())
}

pub fn get(step: &Step) -> io::Result<()> {
    let (mut stream, path, mut answer) =
        (connect(step.value(0))?, step.value::<String>(1), String::new());
    let peer = stream.peer_addr()?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut answer)?;
    writeln!(io::stdout(), "{peer}: {}", answer.lines().next().unwrap_or_default())
}

/// A UDP socket of `peer`'s family.
pub fn udp_socket(peer: SocketAddr) -> io::Result<UdpSocket> {
    const SOCK_DGRAM: usize = 2;
    // Clients leave binding to the kernel, and `UdpSocket::bind` would look like a listener.
    Ok(sys::socket(sys::family(peer), SOCK_DGRAM, 0)?.into())
}

pub fn udp(step: &Step) -> io::Result<()> {
    let socket = udp_socket(step.value(0))?;
    let datagram = vec![b'x'; step.option("send").unwrap_or(1)];
    let peers = step.values::<SocketAddr>(0);
    peers.into_iter().try_for_each(|peer| socket.send_to(&datagram, peer).map(drop))
}

pub fn udp_until_refused(step: &Step) -> io::Result<()> {
    let peer: SocketAddr = step.value(0);
    let socket = udp_socket(peer)?;
    while socket.send_to(b"x", peer).is_ok() {
        thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}

pub fn udp_connect(step: &Step) -> io::Result<()> {
    let peer: SocketAddr = step.value(0);
    udp_socket(peer)?.connect(peer)
}

fn listener(step: &Step) -> io::Result<TcpListener> {
    let listener = TcpListener::bind(step.value::<SocketAddr>(0))?;
    writeln!(io::stdout(), "listening on {}", listener.local_addr()?)?;
    Ok(listener)
}

pub fn bind(step: &Step) -> io::Result<()> {
    listener(step).map(mem::forget)
}

pub fn listen_tcp(step: &Step) -> io::Result<()> {
    let listener = listener(step)?;
    let sizes = step.option("request").zip(step.option("reply"));
    loop {
        let (stream, peer) = listener.accept()?;
        writeln!(io::stdout(), "accepted {peer}")?;
        thread::spawn(move || serve(&stream, sizes));
    }
}

fn serve(mut stream: &TcpStream, sizes: Option<(usize, usize)>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let Some((request, reply)) = sizes else {
        return io::copy(&mut { stream }, &mut stream).map(drop);
    };
    let (mut request, reply) = (vec![0; request], vec![b'y'; reply]);
    loop {
        stream.read_exact(&mut request)?;
        stream.write_all(&reply)?;
    }
}

pub fn listen_udp(step: &Step) -> io::Result<()> {
    let socket = UdpSocket::bind(step.value::<SocketAddr>(0))?;
    writeln!(io::stdout(), "listening on {}", socket.local_addr()?)?;
    let mut datagram = vec![0; 65536];
    loop {
        let (size, peer) = socket.recv_from(&mut datagram)?;
        writeln!(io::stdout(), "received {size} from {peer}")?;
        socket.send_to(&datagram[..size], peer)?;
    }
}

pub fn packet_socket() -> io::Result<()> {
    const AF_PACKET: u16 = 17;
    const SOCK_RAW: usize = 3;
    // With protocol 0 the socket receives nothing.
    sys::socket(AF_PACKET, SOCK_RAW, 0).map(drop)
}

/// Connects as most programs do: through the C library's resolver, which asks for A and AAAA at
/// once and sorts the addresses by connecting UDP sockets.
pub fn reach(step: &Step) -> io::Result<()> {
    const ENOENT: i32 = 2;
    let found = step.value::<String>(0).to_socket_addrs();
    let addresses = found.map_err(|_| io::Error::from_raw_os_error(ENOENT))?;
    let count = addresses.len();
    addresses.map(connect).try_for_each(|stream| stream.map(drop))?;
    writeln!(io::stdout(), "reach: {count}")
}
