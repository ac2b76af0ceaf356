//! The file: gzip around lines of JSON, a header first. What was flushed before a crash can be read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use sidecar_core::detect::learned::Stored;
use sidecar_core::model::{CgroupId, Moment, Observation};

/// Version 2 added the events about processes. Every line of version 1 is one of version 2.
const VERSION: u32 = 2;
/// More than a line with the largest baseline holds.
const MAX_LINE_BYTES: u64 = 8 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Why a recording cannot be made or read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file could not be made.
    #[error("cannot record to {0}: {1}")]
    Create(PathBuf, io::Error),
    /// The file is there already.
    #[error("{0} exists, and a recording never replaces a file; name another, or delete it")]
    Exists(PathBuf),
    /// The file could not be read.
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    /// It does not begin as a recording does.
    #[error("{0} is not a recording; make one with `sidecar watch --record FILE`")]
    Foreign(PathBuf),
    /// Its format is not this program's.
    #[error(
        "{0} is a recording in format {1}, and this sidecar reads formats up to {VERSION}; upgrade sidecar"
    )]
    Version(PathBuf, u32),
    /// A line makes no sense.
    #[error("{0} is damaged at line {1} ({2}); copy it again, or record afresh")]
    Damaged(PathBuf, u64, String),
}

/// A recording's first line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Header {
    sidecar_recording: u32,
    /// When the recording began, by the wall clock.
    pub began: jiff::Timestamp,
    /// When the recording began, by the monotonic clock that its lines use.
    pub moment: Moment,
    /// Whether flags chose the sandboxes, in which case their labels did not choose profiles.
    #[serde(default)]
    pub has_selectors: bool,
}

impl Header {
    /// The header of a recording in today's format.
    pub fn new(began: jiff::Timestamp, moment: Moment, has_selectors: bool) -> Self {
        Self { sidecar_recording: VERSION, began, moment, has_selectors }
    }

    /// The wall clock's time at `moment`.
    pub fn time_of(&self, moment: Moment) -> jiff::Timestamp {
        let time = self.began.checked_add(moment.since(self.moment));
        time.and_then(|time| time.checked_sub(self.moment.since(moment))).unwrap_or(self.began)
    }
}

/// Each further line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::large_enum_variant, reason = "nearly every line is the large variant")]
pub enum Line {
    /// A baseline as it stood at the start.
    Baseline(Box<Stored>),
    /// An observation of a sandbox.
    Seen(Moment, CgroupId, Observation),
    /// The number of observations dropped because the recorder's queue was full.
    Dropped(u64),
    /// The daemon stopped in good order.
    End,
}

/// Writes a recording.
pub struct Writer<W: Write> {
    output: GzEncoder<W>,
    line: Vec<u8>,
}

impl<W: Write> Writer<W> {
    /// Starts a recording by writing its header.
    pub fn new(output: W, header: &Header) -> io::Result<Self> {
        let output = GzEncoder::new(output, Compression::new(2));
        let mut writer = Self { output, line: Vec::new() };
        writer.put(header)?;
        Ok(writer)
    }

    fn put(&mut self, value: &impl Serialize) -> io::Result<()> {
        self.line.clear();
        serde_json::to_writer(&mut self.line, value)?;
        self.line.push(b'\n');
        self.output.write_all(&self.line)
    }

    /// Adds a line.
    pub fn write(&mut self, line: &Line) -> io::Result<()> {
        self.put(line)
    }

    /// Makes every line so far readable.
    pub fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }

    /// Writes the end marker, and finishes the gzip stream.
    pub fn finish(mut self) -> io::Result<W> {
        self.put(&Line::End)?;
        self.output.finish()
    }
}

/// Reads a recording's lines, compressed or not. One that was cut short lacks its [`Line::End`].
pub struct Reader {
    /// Its first line.
    pub header: Header,
    text: Text,
}

struct Text {
    path: PathBuf,
    input: Box<dyn BufRead>,
    line: Vec<u8>,
    number: u64,
}

impl Text {
    /// The next whole line.
    fn next(&mut self) -> Result<Option<&[u8]>, Error> {
        self.line.clear();
        self.number += 1;
        match self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut self.line) {
            Ok(_) if self.line.ends_with(b"\n") => Ok(Some(&self.line)),
            Ok(length) if length as u64 == MAX_LINE_BYTES => Err(self.damaged("it is too long")),
            Ok(_) => Ok(None),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            Err(error) if error.raw_os_error().is_none() => Err(self.damaged(error)),
            Err(error) => Err(Error::Read(self.path.clone(), error)),
        }
    }

    fn damaged(&self, why: impl ToString) -> Error {
        Error::Damaged(self.path.clone(), self.number, why.to_string())
    }
}

impl Reader {
    /// Opens a recording, and checks its header.
    pub fn open(path: &Path) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Versioned {
            sidecar_recording: u32,
        }
        let unreadable = |cause| Error::Read(path.into(), cause);
        let file = File::open(path).map_err(unreadable)?;
        // A daemon may still be writing it, and the decoder spins on input that comes after it has seen the end.
        let about = file.metadata().map_err(unreadable)?;
        let mut file =
            BufReader::new(file.take(if about.is_file() { about.len() } else { u64::MAX }));
        let input: Box<dyn BufRead> =
            if file.fill_buf().map_err(unreadable)?.starts_with(&GZIP_MAGIC) {
                Box::new(BufReader::new(MultiGzDecoder::new(file)))
            } else {
                Box::new(file)
            };
        let mut text = Text { path: path.into(), input, line: Vec::new(), number: 0 };
        let first = text.next().ok().flatten().unwrap_or_default();
        match serde_json::from_slice(first) {
            Ok(Versioned { sidecar_recording: 1..=VERSION }) => match serde_json::from_slice(first)
            {
                Ok(header) => Ok(Self { header, text }),
                Err(error) => Err(text.damaged(error)),
            },
            Ok(Versioned { sidecar_recording }) => {
                Err(Error::Version(path.into(), sidecar_recording))
            }
            Err(_) => Err(Error::Foreign(path.into())),
        }
    }

    /// The error for a fault in the line last read.
    pub fn damaged(&self, why: impl ToString) -> Error {
        self.text.damaged(why)
    }
}

impl Iterator for Reader {
    type Item = Result<Line, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let parsed = self.text.next().transpose()?.map(serde_json::from_slice);
        Some(parsed.and_then(|line| line.map_err(|error| self.damaged(error))))
    }
}
