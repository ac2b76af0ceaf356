//! What a sandbox exchanged with one destination in some seconds, and how much of that is spending.

/// A download brings in this many times what it sends, if it writes no files.
const DOWNLOAD_RATIO: f64 = 100.0;
/// The same if it does: for requests that are too small to hold much but their headers, and for others.
const SAVED_DOWNLOAD_RATIO: (f64, f64) = (1.5, 10.0);
const BARE_REQUEST_BYTES: f64 = 1024.0;
/// A look at whether a server is ready sends and receives less than this.
const POLL_BYTES: (f64, f64) = (128.0, 512.0);
/// A download writes a new file for this many requests, or else this many a second: the probes report only so many.
const REQUESTS_PER_FILE: f64 = 8.0;
const FILES_A_SECOND: f64 = 8.0;
/// The turns that one call takes on a new TLS connection.
const TURNS_PER_CONNECT: f64 = 3.0;
/// A request with a prompt sends at least this many bytes, and gets more than an acknowledgement.
const PROMPT_BYTES: (f64, f64) = (512.0, 64.0);

#[derive(Clone, Copy, Debug, Default)]
pub struct Amounts {
    pub seconds: f64,
    pub connects: f64,
    pub requests: f64,
    pub bytes_out: f64,
    pub bytes_in: f64,
    /// The different files that the sandbox wrote meanwhile.
    pub files: f64,
}

impl Amounts {
    pub fn add(&mut self, more: &Self) {
        self.seconds += more.seconds;
        self.connects += more.connects;
        self.requests += more.requests;
        self.bytes_out += more.bytes_out;
        self.bytes_in += more.bytes_in;
        self.files += more.files;
    }

    /// The same without downloads, and without connects that got no answer, as when waiting for a server.
    pub fn spending(self) -> Self {
        let writes = self.files > 0.0
            && self.files >= (self.requests / REQUESTS_PER_FILE).min(self.seconds * FILES_A_SECOND);
        let is_bare = self.bytes_out < self.requests * BARE_REQUEST_BYTES;
        let ratio = match (writes, is_bare) {
            (false, _) => DOWNLOAD_RATIO,
            (true, true) => SAVED_DOWNLOAD_RATIO.0,
            (true, false) => SAVED_DOWNLOAD_RATIO.1,
        };
        if self.bytes_in >= self.bytes_out * ratio {
            return Self { seconds: self.seconds, ..Self::default() };
        }
        let answered = if self.bytes_in > 0.0 { self.requests } else { 0.0 };
        Self { connects: self.connects.min(answered), ..self }
    }

    /// Connects, requests and bytes out.
    pub fn sums(&self) -> [f64; 3] {
        [self.connects, self.requests, self.bytes_out]
    }

    /// Whether most requests reuse a connection. Otherwise the connects count the calls.
    pub fn keeps_alive(&self) -> bool {
        self.requests > self.connects * TURNS_PER_CONNECT
    }

    /// Whether the requests have no body, and the answers next to none.
    pub fn is_polling(&self) -> bool {
        self.bytes_out < self.requests * POLL_BYTES.0
            && self.bytes_in < self.requests * POLL_BYTES.1
    }

    /// Whether the requests are large enough to be calls to a model, and not queries or pages of a list.
    pub fn has_prompts(&self) -> bool {
        self.bytes_out >= self.requests * PROMPT_BYTES.0
            && self.bytes_in >= self.requests * PROMPT_BYTES.1
    }
}
