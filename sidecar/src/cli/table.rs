//! Prints rows in columns.

use std::io::{self, Write};

use sidecar_core::model::text::printable;

/// Writes a table whose cells may hold a sandbox's own text.
pub fn write<const N: usize>(
    out: &mut impl Write,
    head: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<[String; N]> = [head.map(String::from)]
        .into_iter()
        .chain(rows)
        .map(|row| row.map(|cell| printable(&cell).into()))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    rows.iter().try_for_each(|row| {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        writeln!(out, "{}", line.trim_end())
    })
}
