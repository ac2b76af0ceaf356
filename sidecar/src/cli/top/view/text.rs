//! Styled text. All text from outside goes through [`span`] or [`wrap`], which make it printable.

use ratatui::prelude::{Buffer, Line, Rect, Span, Style, Widget};
use sidecar_core::model::text::printable;
use textwrap::{Options, WordSplitter};
use unicode_truncate::UnicodeTruncateStr;

pub const PLAIN: Style = Style::new();
pub const FAINT: Style = Style::new().dim();
pub const STRONG: Style = Style::new().bold();
pub const GOOD: Style = Style::new().green();
pub const CHART: Style = Style::new().cyan();
pub const WARNING: Style = Style::new().bold().yellow();
pub const CRITICAL: Style = Style::new().bold().red();

pub fn span(style: Style, text: impl AsRef<str>) -> Span<'static> {
    Span::styled(printable(text.as_ref()).into_owned(), style)
}

pub fn line(style: Style, text: impl AsRef<str>) -> Line<'static> {
    span(style, text).into()
}

/// At most `columns` of `line`, with a mark where it was cut.
pub fn clip(line: Line<'static>, columns: usize) -> Line<'static> {
    if line.width() <= columns {
        return line;
    }
    let mut clipped = Line::default();
    for Span { style, content } in line.spans {
        let (kept, _) = content.unicode_truncate(columns.saturating_sub(clipped.width() + 1));
        clipped += span(style, kept);
        if kept.len() < content.len() {
            return clipped + span(style, "…");
        }
    }
    clipped
}

/// `prefix` and then `text`, broken between words. Later lines are indented like the first, if there is room.
pub fn wrap(prefix: Line<'static>, style: Style, text: &str, columns: usize) -> Vec<Line<'static>> {
    let indent = " ".repeat(prefix.width());
    let options = Options::new(columns)
        .initial_indent(&indent)
        .subsequent_indent(if indent.len() * 3 < columns { &indent } else { "" })
        .word_splitter(WordSplitter::NoHyphenation);
    let text = printable(text);
    let mut rows = textwrap::wrap(&text, options).into_iter();
    let first = rows.next().unwrap_or_default();
    let mut lines = vec![prefix + span(style, first.strip_prefix(&indent).unwrap_or(&first))];
    lines.extend(rows.map(|row| line(style, row)));
    lines
}

/// Draws as many of `lines` as fit in `area`.
pub fn draw_lines(lines: impl IntoIterator<Item = Line<'static>>, area: Rect, screen: &mut Buffer) {
    for (row, line) in area.rows().zip(lines) {
        clip(line, row.width.into()).render(row, screen);
    }
}
