//! Folds a sandbox's bursts of execs, flows, requests and lookups, so that they do not bury its commands.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use sidecar_core::model::Fault;
use sidecar_core::model::text::{abridged, base_name, number, printable};

use crate::output::journal::read::Record;

/// The kinds of record that are folded.
const FOLDED_KINDS: [&str; 4] = ["exec", "connect", "request", "dns"];
/// How many records of a burst are shown.
const SHOWN: u64 = 5;
/// A pause of this length ends a burst.
const PAUSE: SignedDuration = SignedDuration::from_secs(2);
/// The most bursts at a time. The records of any more are all shown.
const MAX_BURSTS: usize = 1024;
/// The most programs, files or hosts that are counted in a burst, and how many of those are named.
const MAX_COUNTED: usize = 64;
const MAX_NAMED: usize = 3;

/// What sets a request apart. Each class has bursts of its own, so that a refusal is not lost among downloads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Plain,
    ModelCall,
    Secrets,
    Refused(Fault),
}

impl Class {
    fn of(record: &Record) -> Self {
        let Some(request) = record.request() else { return Self::Plain };
        match request.refused {
            Some(fault) => Self::Refused(fault),
            None if request.held_secrets() => Self::Secrets,
            None if request.usage.is_some() => Self::ModelCall,
            None => Self::Plain,
        }
    }

    /// The words that follow `3 more`.
    fn words(self) -> String {
        match self {
            Self::Plain => String::new(),
            Self::ModelCall => " to models".into(),
            Self::Secrets => " with secrets".into(),
            Self::Refused(fault) => format!(" refused ({fault})"),
        }
    }
}

/// Records of one kind and one sandbox, with no pause and no command's end between them.
struct Burst {
    length: u64,
    fold: Fold,
}

/// The records of a burst that were not shown.
#[derive(Clone)]
pub struct Fold {
    /// The time of the burst's last record.
    pub time: Timestamp,
    pub sandbox: String,
    pub kind: String,
    class: Class,
    count: u64,
    /// By program, file or host.
    counts: BTreeMap<String, u64>,
}

impl Fold {
    /// An empty fold, for records like `record`.
    pub fn new(record: &Record) -> Self {
        let sandbox = record.sandbox.as_ref().map(|it| it.name.clone()).unwrap_or_default();
        Self {
            time: record.time,
            sandbox,
            kind: record.kind.clone(),
            class: Class::of(record),
            count: 0,
            counts: BTreeMap::new(),
        }
    }

    /// A line on what was left out, which is safe to print.
    pub fn summary(&self) -> String {
        let mut counts: Vec<_> = self.counts.iter().collect();
        counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        let named = counts.iter().take(MAX_NAMED);
        let mut named: Vec<_> =
            named.map(|&(name, &count)| format!("{name} ×{}", number(count as f64))).collect();
        named.extend((counts.len() > MAX_NAMED).then(|| "…".into()));
        let (count, named) = (number(self.count as f64), named.join(", "));
        let class = self.class.words();
        format!("… {count} more{class} ({}); --kind {} lists them", printable(&named), self.kind)
    }

    pub fn add(&mut self, record: &Record) {
        let file = record.text("path").filter(|_| record.kind != "request").map(base_name);
        let host = record.text("domain").or(record.fields.get("address").and_then(Value::as_str));
        let name = abridged(file.or(host).unwrap_or_default(), 60);
        (self.count, self.time) = (self.count + 1, record.time);
        if self.counts.len() < MAX_COUNTED || self.counts.contains_key(&*name) {
            *self.counts.entry(name.into()).or_default() += 1;
        }
    }

    fn take(&mut self) -> Option<Self> {
        let taken = (self.count > 0).then(|| self.clone());
        (self.count, self.counts) = Default::default();
        taken
    }
}

/// The bursts under way, by sandbox id, kind and class.
#[derive(Default)]
pub struct Bursts(BTreeMap<(String, String, Class), Burst>);

impl Bursts {
    /// The folds that are told before `record`: those of bursts that are over, and those that led up to it.
    pub fn before(&mut self, record: &Record) -> Vec<Fold> {
        let kind = record.kind.as_str();
        let mut folds = Vec::new();
        self.0.retain(|(id, ..), burst| {
            let is_its = record.sandbox_id() == Some(id);
            let is_over = record.time.duration_since(burst.fold.time) >= PAUSE
                || is_its && matches!(kind, "command" | "sandbox");
            if is_over || is_its && matches!(kind, "alert" | "response") {
                folds.extend(burst.fold.take());
            }
            !is_over
        });
        folds
    }

    /// Says whether `record` is to be shown, and counts it if not.
    pub fn shows(&mut self, record: &Record) -> bool {
        let Some(sandbox) = &record.sandbox else { return true };
        if !FOLDED_KINDS.contains(&record.kind.as_str()) {
            return true;
        }
        let key = (sandbox.id.clone(), record.kind.clone(), Class::of(record));
        if self.0.len() >= MAX_BURSTS && !self.0.contains_key(&key) {
            return true;
        }
        let burst = || Burst { length: 0, fold: Fold::new(record) };
        let Burst { length, fold } = self.0.entry(key).or_insert_with(burst);
        (*length, fold.time) = (*length + 1, record.time);
        if *length > SHOWN {
            fold.add(record);
        }
        *length <= SHOWN
    }

    /// All that has been folded and not yet told.
    pub fn take_folds(&mut self) -> Vec<Fold> {
        self.0.values_mut().filter_map(|burst| burst.fold.take()).collect()
    }
}
