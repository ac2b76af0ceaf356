//! One row of the screen. All text reaches the terminal through it, and is made printable on the way.

use sidecar_core::model::text::printable;
use unicode_width::UnicodeWidthChar;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tone {
    Plain,
    Faint,
    Strong,
    Good,
    Chart,
    Warning,
    Critical,
}

impl Tone {
    fn code(self, colour: bool) -> &'static str {
        match (self, colour) {
            (Self::Faint, _) => "2",
            (Self::Strong, _) | (Self::Warning | Self::Critical, false) => "1",
            (Self::Plain, _) | (Self::Good | Self::Chart, false) => "",
            (Self::Good, true) => "32",
            (Self::Chart, true) => "36",
            (Self::Warning, true) => "1;33",
            (Self::Critical, true) => "1;31",
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Line(Vec<(Tone, String)>);

/// The columns that printable text takes.
pub fn width(text: &str) -> usize {
    text.chars().filter_map(char::width).sum()
}

/// The longest start of printable text that fits `columns`.
fn start(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let over = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > columns
    });
    &text[..over.map_or(text.len(), |(place, _)| place)]
}

impl Line {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        Self::default().and(tone, text)
    }

    pub fn and(mut self, tone: Tone, text: impl AsRef<str>) -> Self {
        let text = printable(text.as_ref());
        match self.0.last_mut() {
            Some((last, before)) if *last == tone => before.push_str(&text),
            _ => self.0.push((tone, text.into())),
        }
        self
    }

    pub fn join(self, other: Self) -> Self {
        other.0.into_iter().fold(self, |line, (tone, text)| line.and(tone, text))
    }

    pub fn width(&self) -> usize {
        self.0.iter().map(|(_, text)| width(text)).sum()
    }

    /// At most `columns` of it, with a mark where it was cut.
    pub fn clipped(self, columns: usize) -> Self {
        if self.width() <= columns {
            return self;
        }
        let mut clipped = Self::default();
        for (tone, text) in self.0.into_iter().filter(|_| columns > 0) {
            let kept = start(&text, columns - 1 - clipped.width());
            clipped = clipped.and(tone, kept);
            if kept.len() < text.len() {
                return clipped.and(tone, "…");
            }
        }
        clipped
    }

    /// Exactly `columns` wide, and set to the left.
    pub fn left(self, columns: usize) -> Self {
        let line = self.clipped(columns);
        let rest = columns - line.width();
        line.and(Tone::Plain, " ".repeat(rest))
    }

    /// Exactly `columns` wide, and set to the right.
    pub fn right(self, columns: usize) -> Self {
        let line = self.clipped(columns);
        Self::of(Tone::Plain, " ".repeat(columns - line.width())).join(line)
    }

    /// This line and then `text`, broken between words into lines that start below one another.
    pub fn wrap(self, tone: Tone, text: &str, columns: usize) -> Vec<Self> {
        let indent = if self.width() * 3 < columns { self.width() } else { 0 };
        let (mut lines, mut line) = (Vec::new(), self);
        let text = printable(text);
        let mut rest = &*text;
        loop {
            let fits = start(rest, columns.saturating_sub(line.width()));
            if fits.len() == rest.len() || columns < 2 {
                lines.push(line.and(tone, rest));
                return lines;
            }
            let words = if rest[fits.len()..].starts_with(' ') {
                fits
            } else {
                fits.rsplit_once(' ').map_or(fits, |(words, _)| words)
            };
            lines.push(line.and(tone, words));
            rest = rest[words.len()..].trim_start_matches(' ');
            line = Self::of(Tone::Plain, " ".repeat(indent));
        }
    }

    pub fn render(&self, colour: bool) -> String {
        let span = |(tone, text): &(Tone, String)| match tone.code(colour) {
            "" => text.clone(),
            code => format!("\x1b[{code}m{text}\x1b[0m"),
        };
        self.0.iter().map(span).collect()
    }
}

/// The last of `values` as bars, oldest first. Those above `high` stand out.
pub fn sparkline(values: &[Option<f64>], high: Option<f64>, columns: usize) -> Line {
    const BARS: [&str; 8] = ["▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"];
    let values = &values[values.len().saturating_sub(columns)..];
    let top = values.iter().flatten().chain(&high).fold(0.0, |top, &value| value.max(top));
    let bar = |line: Line, value: &Option<f64>| match *value {
        None => line.and(Tone::Plain, " "),
        Some(value) if value <= 0.0 => line.and(Tone::Faint, BARS[0]),
        Some(value) => {
            let tone =
                if high.is_some_and(|high| value > high) { Tone::Warning } else { Tone::Chart };
            line.and(tone, BARS[((value / top * 7.0).round() as usize).clamp(1, 7)])
        }
    };
    values.iter().fold(Line::default(), bar).left(columns)
}
