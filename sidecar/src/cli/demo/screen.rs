//! What the demo prints.

use std::io::{self, Write};

use serde_json::json;
use sidecar_core::model::{Body, Entry, Level, Phase, RunState, Signal, text};
use sidecar_core::pipeline::SandboxStatus;
use textwrap::{Options, WordSplitter};

use crate::output::headline;
use crate::output::journal::Verification;

/// The columns that a sentence is wrapped to, after its label.
const WIDTH: usize = 79;

/// How the demo prints.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Text.
    Plain,
    /// Text, in colour.
    Colour,
    /// Only its alerts, responses, undo and verification, as lines of JSON.
    Json,
}

pub struct Screen(pub Style);

impl Screen {
    fn paint(&self, code: &str, text: &str) -> String {
        if self.0 == Style::Colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.into() }
    }

    fn print(&self, line: &str) -> io::Result<()> {
        if self.0 == Style::Json { Ok(()) } else { writeln!(io::stdout(), "{line}") }
    }

    pub fn scene(&self, title: &str) -> io::Result<()> {
        self.print(&format!("\n{}", self.paint("1", title)))
    }

    pub fn line(&self, text: &str) -> io::Result<()> {
        self.print(&format!("   {text}"))
    }

    pub fn rates(&self, agents: impl Iterator<Item = SandboxStatus>) -> io::Result<()> {
        let (mut line, mut baseline) = (String::new(), String::new());
        for agent in agents {
            let opens = agent.signals.get(&Signal::Opens);
            let rate = match agent.state {
                RunState::Paused => self.paint("1;31", "  PAUSED"),
                _ => format!("{:>8}", text::number(opens.map_or(0.0, |opens| opens.value.round()))),
            };
            line += &format!("{}{rate} | ", self.paint("2", &agent.sandbox.name));
            baseline = match (agent.baseline, opens.and_then(|opens| opens.expected)) {
                (Some(learned), Some(usual)) if learned.warm => {
                    format!("usually {}", text::number(usual.round()))
                }
                (learned, _) => format!(
                    "learning {:.0}%",
                    learned.map_or(0.0, |learned| 100.0 * learned.learned / learned.warmup)
                ),
            };
        }
        self.line(&(line + &baseline))
    }

    pub fn record(&self, entry: &Entry) -> io::Result<()> {
        let is_shown = match &entry.body {
            Body::Undo(undo) => undo.event == Phase::Ended,
            body => matches!(body, Body::Alert(_) | Body::Response(_)),
        };
        let Some((level, sentence)) = headline(entry).filter(|_| is_shown) else { return Ok(()) };
        if self.0 == Style::Json {
            let mut record = json!(entry.body);
            (record["time"], record["sandbox"]) = (json!(entry.time), json!(entry.sandbox));
            return writeln!(io::stdout(), "{record}");
        }
        let (code, label) = match level {
            Level::Info => ("1;32", "DONE"),
            Level::Warning => ("1;33", "WARNING"),
            Level::Critical => ("1;31", "CRITICAL"),
        };
        let options =
            Options::new(WIDTH).word_splitter(WordSplitter::NoHyphenation).break_words(false);
        let mut label = self.paint(code, &format!("{label:8}"));
        for row in textwrap::wrap(&sentence, options) {
            self.line(&format!("{label} {row}"))?;
            label = " ".repeat(8);
        }
        Ok(())
    }

    pub fn verification(&self, verification: &Verification) -> io::Result<()> {
        if self.0 == Style::Json {
            return writeln!(
                io::stdout(),
                "{}",
                json!({ "kind": "verification", "result": verification })
            );
        }
        verification.to_string().lines().try_for_each(|line| self.line(line))
    }
}
