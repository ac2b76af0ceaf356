//! One DNS query, with no resolver library between its answer and the connect that follows.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process;

use crate::step::{Step, bad_usage};
use crate::{net, sys};

const A: u16 = 1;
const AAAA: u16 = 28;
const HEADER: usize = 12;
const ENOENT: i32 = 2;

pub fn resolve(step: &Step) -> io::Result<()> {
    let kind = if step.text("type") == Some("aaaa") { AAAA } else { A };
    let query = query(&step.value::<String>(0), kind);
    let answer = match step.text("via") {
        None | Some("udp") => ask_over_udp(step.value(1), &query)?,
        Some("sendto") => {
            ask_each(&[step.value(1), step.option("also").unwrap_or(step.value(1))], &query)?
        }
        Some("tcp") => ask_over_tcp(step.value(1), &query, step.option("piece"))?,
        Some(other) => bad_usage(&format!("cannot resolve via {other}")),
    };
    let address = first_address(&answer, kind).ok_or(io::Error::from_raw_os_error(ENOENT))?;
    if let Some(port) = step.option("connect") {
        net::connect(SocketAddr::new(address, port))?;
    }
    writeln!(io::stdout(), "resolve: {address}")
}

pub fn forge(step: &Step) -> io::Result<()> {
    let (query, server) = (query(&step.value::<String>(0), A), step.value(1));
    let (asker, forger) = (net::udp_socket(server)?, net::udp_socket(server)?);
    asker.set_read_timeout(Some(net::PEER_TIMEOUT))?;
    // A connect gives the socket that finds our own address its source.
    let finder = net::udp_socket(server)?;
    finder.connect(server)?;
    sys::bind_foreign(&forger, &sys::socket_address(step.option("from").unwrap_or(server)))?;
    asker.send_to(&query, server)?;

    let mut answer = query;
    (answer[2], answer[7]) = (0x81, 1);
    answer.extend(b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04");
    answer.extend(step.value::<Ipv4Addr>(2).octets());
    forger.send_to(&answer, (finder.local_addr()?.ip(), asker.local_addr()?.port()))?;
    let (_, sender) = asker.recv_from(&mut answer)?;
    writeln!(io::stdout(), "forge: answered by {}", sender.ip())
}

fn query(name: &str, kind: u16) -> Vec<u8> {
    const RECURSION_DESIRED: u16 = 0x100;
    const CLASS_IN: u16 = 1;
    let header = [process::id() as u16, RECURSION_DESIRED, 1, 0, 0, 0];
    let mut query = header.map(u16::to_be_bytes).concat();
    for label in name.split_terminator('.').chain([""]) {
        query.push(label.len() as u8);
        query.extend(label.bytes());
    }
    query.extend([kind, CLASS_IN].map(u16::to_be_bytes).concat());
    query
}

fn ask_over_udp(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = net::udp_socket(server)?;
    socket.set_read_timeout(Some(net::PEER_TIMEOUT))?;
    socket.connect(server)?;
    socket.send(query)?;
    let mut answer = vec![0; 4096];
    let size = socket.recv(&mut answer)?;
    answer.truncate(size);
    Ok(answer)
}

/// Asks as musl does: every server, from one socket that is not connected.
fn ask_each(servers: &[SocketAddr], query: &[u8]) -> io::Result<Vec<u8>> {
    let socket = net::udp_socket(servers[0])?;
    socket.set_read_timeout(Some(net::PEER_TIMEOUT))?;
    servers.iter().try_for_each(|server| socket.send_to(query, server).map(drop))?;
    let mut answer = vec![0; 4096];
    let size = socket.recv(&mut answer)?;
    answer.truncate(size);
    Ok(answer)
}

fn ask_over_tcp(server: SocketAddr, query: &[u8], piece: Option<usize>) -> io::Result<Vec<u8>> {
    let mut stream = net::connect(server)?;
    let framed = [&(query.len() as u16).to_be_bytes(), query].concat();
    framed.chunks(piece.unwrap_or(framed.len())).try_for_each(|piece| stream.write_all(piece))?;
    let mut size = [0; 2];
    stream.read_exact(&mut size)?;
    let mut answer = vec![0; u16::from_be_bytes(size).into()];
    stream.read_exact(&mut answer)?;
    Ok(answer)
}

fn first_address(answer: &[u8], kind: u16) -> Option<IpAddr> {
    let number = |at: usize| Some(u16::from_be_bytes(*answer.get(at..)?.first_chunk()?));
    let mut at = skip_name(answer, HEADER)? + 4;
    for _ in 0..number(6)? {
        // Behind a record's name come its type, class, time to live, size and data.
        let record = skip_name(answer, at)?;
        at = record + 10 + usize::from(number(record + 8)?);
        let data = answer.get(record + 10..at)?;
        match number(record)? {
            A if kind == A => return Some(IpAddr::from(*data.first_chunk::<4>()?)),
            AAAA if kind == AAAA => return Some(IpAddr::from(*data.first_chunk::<16>()?)),
            _ => {}
        }
    }
    None
}

fn skip_name(message: &[u8], mut at: usize) -> Option<usize> {
    loop {
        match *message.get(at)? {
            0 => return Some(at + 1),
            0xc0.. => return Some(at + 2),
            length => at += 1 + usize::from(length),
        }
    }
}
