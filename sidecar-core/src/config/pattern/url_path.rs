//! Globs over the paths of URLs, and the ways in which servers read such a path.
//!
//! The gateway forwards a path as it was sent, and servers differ in what they decode, drop and resolve, and in which
//! order. So a rule is checked against every reading.

use super::wildcard;
use crate::config::error::quoted;

/// The most readings of one path, and the most bytes in them all.
const MAX_READINGS: usize = 256;
const MAX_READING_BYTES: usize = 256 << 10;

/// A glob over a URL's path. `*` stands for part of one segment, and `**` for any number of whole ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UrlGlob {
    segments: Vec<String>,
    lower_case: Vec<String>,
}

impl UrlGlob {
    /// Reads `path`, which is a part of the pattern `written`.
    pub(super) fn new(path: &str, written: &str) -> Result<Self, String> {
        let mut segments: Vec<String> = Vec::new();
        for segment in super::path::components(path, written)? {
            if segment != "**" && segment.contains("**") {
                return Err(format!(
                    "** in {} is not a whole part of the path; write \"/**\" for everything below a folder, or * for part of a name",
                    quoted(written)
                ));
            }
            let literals = segment.split('*').map(|literal| respelled(literal, is_plain));
            segments.push(literals.collect::<Vec<_>>().join("*"));
        }
        let lower_case = segments.iter().map(|segment| segment.to_ascii_lowercase()).collect();
        Ok(Self { segments, lower_case })
    }

    /// Whether it covers every path.
    pub fn is_everything(&self) -> bool {
        self.segments == ["**"]
    }

    /// Whether it covers `reading`.
    pub fn matches(&self, reading: &Reading) -> bool {
        covers(&self.segments, &reading.path)
    }

    /// Whether it covers `reading` on a server that ignores case.
    pub fn matches_in_any_case(&self, reading: &Reading) -> bool {
        covers(&self.lower_case, &reading.lower_case)
    }
}

/// A final slash makes no difference to most servers.
fn covers(glob: &[String], path: &str) -> bool {
    fits(glob, path) || path.strip_suffix('/').is_some_and(|path| fits(glob, path))
}

fn fits(glob: &[String], path: &str) -> bool {
    let (mut place, mut rest) = (0, path.split('/').skip(1));
    // Only the last `**` ever needs to take another segment.
    let mut retry = None;
    loop {
        if glob.get(place).is_some_and(|part| part == "**") {
            place += 1;
            retry = Some((place, rest.clone()));
            continue;
        }
        match (glob.get(place), rest.next(), &mut retry) {
            (part, None, _) => return part.is_none(),
            (Some(part), Some(segment), _) if wildcard(part, segment) => place += 1,
            (.., Some((after, from))) => {
                from.next();
                (place, rest) = (*after, from.clone());
            }
            (.., None) => return false,
        }
    }
}

/// One way to read a path.
#[derive(Debug, PartialEq, Eq)]
pub struct Reading {
    path: String,
    lower_case: String,
    /// Whether it takes `%2F` for a slash, with no `..` resolved after that. It then stays below the folder that was sent.
    pub is_split: bool,
}

impl Reading {
    fn new(path: String, is_split: bool) -> Self {
        Self { lower_case: path.to_ascii_lowercase(), path, is_split }
    }

    /// Every reading of `path`, first the one that changes nothing. `None` if there are too many to check.
    pub fn all(path: &str) -> Option<Vec<Self>> {
        let path = path.split('?').next().unwrap_or_default();
        let sent = format!("/{}", path.strip_prefix('/').unwrap_or(path));
        let mut readings = vec![Self::new(respelled(&sent, is_plain), false)];
        let (mut done, mut bytes) = (0, 0);
        while let Some(reading) = readings.get(done) {
            for next in reading.next_steps() {
                if !readings.contains(&next) {
                    bytes += next.path.len();
                    readings.push(next);
                }
            }
            if readings.len() > MAX_READINGS || bytes > MAX_READING_BYTES {
                return None;
            }
            done += 1;
        }
        Some(readings)
    }

    /// What one more step of a server, or of a proxy before it, can make of this reading.
    fn next_steps(&self) -> Vec<Self> {
        let Self { path, is_split, .. } = self;
        if !path.contains(['%', ';', '\\', '#', '?'])
            && !path.contains("//")
            && !path.contains("/.")
        {
            return Vec::new();
        }
        let decoded = |which: fn(u8) -> bool| respelled(&respelled(path, which), is_plain);
        let steps = [
            (decoded(|byte| !b"/%".contains(&byte)), *is_split),
            (decoded(|byte| byte == b'%'), *is_split),
            (path.replace("%2f", "/"), true),
            (path.replace('\\', "/"), *is_split),
            (without_parameters(path), *is_split),
            (with_single_slashes(path), *is_split),
            (without_authority(path).into(), *is_split),
            (cut_short(path).into(), *is_split),
            (without_dots(path), false),
        ];
        let changed = steps.into_iter().filter(|(next, _)| next != path);
        changed.map(|(next, is_split)| Self::new(next, is_split)).collect()
    }
}

/// Whether clients send `byte` both escaped and not, and no server gives it a meaning in a path.
fn is_plain(byte: u8) -> bool {
    !byte.is_ascii_alphanumeric() && !b"/\\%;?#.-_".contains(&byte)
}

/// `text` with the escapes of `decodes` undone, the others in lower case, and `*` and all but visible ASCII escaped.
fn respelled(text: &str, decodes: fn(u8) -> bool) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let (mut spelled, mut rest) = (String::with_capacity(text.len()), text.as_bytes());
    while let [first, after @ ..] = rest {
        let escaped = match rest {
            [b'%', high, low, ..] => digit(*high).zip(digit(*low)).map(|(a, b)| (a * 16 + b) as u8),
            _ => None,
        };
        let byte = escaped.unwrap_or(*first);
        rest = if escaped.is_some() { &after[2..] } else { after };
        if byte.is_ascii_graphic() && byte != b'*' && escaped.is_none_or(decodes) {
            spelled.push(byte.into());
        } else {
            spelled.push('%');
            spelled.extend(
                [byte >> 4, byte & 15].iter().flat_map(|&n| char::from_digit(n.into(), 16)),
            );
        }
    }
    spelled
}

/// Servlet containers drop what follows a `;` in each segment.
fn without_parameters(path: &str) -> String {
    let segments = path.split('/').map(|segment| segment.split(';').next().unwrap_or_default());
    segments.collect::<Vec<_>>().join("/")
}

fn with_single_slashes(path: &str) -> String {
    let mut characters: Vec<char> = path.chars().collect();
    characters.dedup_by(|a, b| (*a, *b) == ('/', '/'));
    characters.into_iter().collect()
}

/// A URL parser takes the `x` of `//x/a` for a host.
fn without_authority(path: &str) -> &str {
    let rest = path.strip_prefix("//").map(|rest| rest.trim_start_matches('/'));
    rest.map_or(path, |rest| rest.find('/').map_or("/", |start| &rest[start..]))
}

/// A decoded path that is parsed again ends at `?` or `#`, and one that is handed to C ends at a NUL.
fn cut_short(path: &str) -> &str {
    let path = path.split(['?', '#']).next().unwrap_or_default();
    path.split("%00").next().unwrap_or_default()
}

fn without_dots(path: &str) -> String {
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    format!("/{}", kept.join("/"))
}
