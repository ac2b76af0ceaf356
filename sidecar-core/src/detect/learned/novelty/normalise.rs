//! Normalises ids, hashes, pids, versions and temporary names into globs, so that repeated work looks the same.

use std::net::IpAddr;

use crate::model::Endpoint;
use crate::model::text::base_name;

/// How many leading folders of a path are kept.
const DEPTH: usize = 4;
const MAX_NAME_BYTES: usize = 48;
const SCRATCH: [&str; 3] = ["/tmp/", "/var/tmp/", "/dev/shm/"];
/// The start of Linux's default ephemeral port range.
const FIRST_EPHEMERAL_PORT: u16 = 32_768;

/// A glob for the files of the folder that holds `path`.
pub fn folder(path: &str) -> String {
    let (mut glob, open_ended) = parents(path);
    glob.push_str(if open_ended { "/**" } else { "/*" });
    glob
}

/// A glob for the program at `path`.
pub fn program(path: &str) -> String {
    if SCRATCH.iter().any(|scratch| path.starts_with(scratch)) {
        return folder(path);
    }
    let (mut glob, open_ended) = parents(path);
    glob.push_str(if open_ended { "/**/" } else { "/" });
    let name = base_name(path);
    // A bare star would stand for every program in the folder, so a short name such as `7z` stays as it is.
    if name.len() <= 5
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && !name.bytes().all(|byte| byte.is_ascii_digit())
    {
        glob.push_str(name);
    } else {
        push_name(&mut glob, name);
    }
    glob
}

/// The normalised folders above `path`, and whether they stand for all that lies below them.
fn parents(path: &str) -> (String, bool) {
    if let Some(scratch) = SCRATCH.iter().find(|scratch| path.starts_with(**scratch)) {
        return (scratch.trim_end_matches('/').to_owned(), true);
    }
    let folders = path.rsplit_once('/').map_or("", |(folders, _)| folders);
    let mut glob = String::new();
    for (depth, name) in folders.split('/').filter(|name| !name.is_empty()).enumerate() {
        glob.push('/');
        push_name(&mut glob, name);
        if depth + 1 == DEPTH || matches!(name, ".git" | ".cache" | "node_modules") {
            return (glob, true);
        }
    }
    (glob, false)
}

/// Adds `name`, with a star for each stretch of words that vary from run to run.
fn push_name(glob: &mut String, name: &str) {
    if name.len() > MAX_NAME_BYTES {
        return glob.push('*');
    }
    let is_plain = |c: char| c.is_alphanumeric() || "._-+@ ".contains(c);
    let temporary = ["tmp", ".tmp", "temp-", "pip-"]
        .into_iter()
        .find(|prefix| name.starts_with(prefix) && name.len() >= prefix.len() + 6);
    let kept = temporary.unwrap_or_else(|| {
        let mut end = 0;
        for piece in name.split_inclusive(|c: char| !c.is_alphanumeric()) {
            let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric());
            if is_id(word) {
                break;
            }
            let stop = piece.find(|c: char| c.is_ascii_digit() || !is_plain(c));
            end += stop.unwrap_or(piece.len());
            if stop.is_some() {
                break;
            }
        }
        &name[..end]
    });
    glob.push_str(kept);
    if kept.len() < name.len() {
        glob.push('*');
    }
}

/// Whether a word looks made by a machine: hexadecimal, or letters and digits or cases that keep changing.
fn is_id(word: &str) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes =
        word.as_bytes().windows(2).filter(|pair| class(&pair[0]) != class(&pair[1])).count();
    let has_digit = word.bytes().any(|byte| byte.is_ascii_digit());
    let hexadecimal = word.bytes().all(|byte| byte.is_ascii_hexdigit());
    (hexadecimal && (has_digit || word.len() >= 7))
        || (word.len() >= 6 && changes >= if has_digit { 3 } else { word.len() / 2 })
}

/// The name, or `*.` and what follows its last label that varies. The registered domain always stays.
pub fn domain(name: &str) -> String {
    let name = name.trim_end_matches('.').to_ascii_lowercase();
    let is_plain =
        |label: &str| label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b));
    let varies = |label: &str| {
        label.len() > 24
            || label.bytes().filter(u8::is_ascii_digit).count() >= 3
            || label.split('-').any(|word| word.len() >= 6 && is_id(word))
    };
    let labels: Vec<&str> = name.split('.').collect();
    let last = (0..labels.len())
        .rfind(|&at| !is_plain(labels[at]) || (at + 2 < labels.len() && varies(labels[at])));
    match last {
        Some(at) => ["*"].iter().chain(&labels[at + 1..]).copied().collect::<Vec<_>>().join("."),
        None => name,
    }
}

/// `HOST:PORT` as a rule writes it, with a star for a port that the kernel picked.
pub fn endpoint(endpoint: &Endpoint) -> String {
    let name = endpoint.domain.as_deref().map(domain).filter(|name| name != "*");
    let host = name.unwrap_or_else(|| match endpoint.address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => format!("[{address}]"),
    });
    match endpoint.port {
        port @ 1..FIRST_EPHEMERAL_PORT => format!("{host}:{port}"),
        _ => format!("{host}:*"),
    }
}
