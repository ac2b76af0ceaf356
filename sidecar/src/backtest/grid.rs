//! From a file's bytes to lines of cells, whatever its encoding, line ends and separator.

use std::collections::BTreeMap;

use super::Fault;

/// In rising order of preference where two fit equally, since a comma may be a decimal mark.
const SEPARATORS: [u8; 4] = *b",|;\t";
const LINES_SAMPLED: usize = 200;

/// A line that is not blank, with its cells trimmed.
#[derive(Debug)]
pub struct Line {
    pub number: usize,
    pub cells: Vec<String>,
}

impl Line {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

/// The file's lines, and its separator.
pub fn read(bytes: &[u8]) -> Result<(Vec<Line>, u8), Fault> {
    let text = decode(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
    let first = text.lines().next().unwrap_or_default().trim_matches('"');
    let declared = first.strip_prefix("sep=").and_then(|rest| rest.bytes().next());
    let separator = declared.unwrap_or_else(|| guess_separator(&text));
    Ok((lines(&text, separator).collect(), separator))
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let wide = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => wide(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => wide(rest, u16::from_be_bytes),
        // What is not UTF-8 is an old Windows code page, in which only names can come out wrong.
        _ => str::from_utf8(bytes)
            .map_or_else(|_| bytes.iter().copied().map(char::from).collect(), String::from),
    };
    if text.contains('\0') {
        return Err(Fault::new(
            "this is not text; unpack it if it is an archive, or save it as CSV if it is a workbook",
        ));
    }
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// The separator that splits the most lines into the same number of cells.
fn guess_separator(text: &str) -> u8 {
    let agreement = |&separator: &u8| {
        let (mut widths, mut total) = (BTreeMap::new(), 0);
        for line in lines(text, separator).take(LINES_SAMPLED) {
            total += 1;
            if line.cells.len() > 1 {
                *widths.entry(line.cells.len()).or_insert(0) += 1;
            }
        }
        widths.into_values().max().filter(|&most| most * 2 > total).unwrap_or(0)
    };
    SEPARATORS
        .into_iter()
        .filter(|separator| agreement(separator) > 0)
        .max_by_key(agreement)
        .unwrap_or(b',')
}

fn lines(text: &str, separator: u8) -> impl Iterator<Item = Line> {
    let mut builder = csv::ReaderBuilder::new();
    let reader =
        builder.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    let line = |record: csv::StringRecord| {
        // The reader gives the place where it began to look, which is before any blank lines.
        let (line, byte) =
            record.position().map_or((0, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank = text.as_bytes()[byte..].iter().take_while(|&&byte| byte == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim().trim_matches('"').to_owned()).collect();
        Line { number: line + blank, cells }
    };
    let is_markup =
        |line: &Line| ["```", "sep=", "# "].iter().any(|start| line.cell(0).starts_with(start));
    // A flexible reader of valid text has no errors to give.
    let lines = reader.into_records().flatten().map(line);
    lines.filter(move |line| !is_markup(line) && line.cells.iter().any(|cell| !cell.is_empty()))
}
