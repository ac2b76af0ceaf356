//! `sidecar backtest`.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use sidecar_core::config::Algorithm;
use sidecar_core::model::Level;
use sidecar_core::model::text::printable;

use crate::cli::backtest::{self, Decimal, Table};
use crate::cli::common::print_error;
use crate::cli::{Common, Exit, Usage};

#[derive(clap::Args)]
pub struct Args {
    /// A CSV with a column for each metric, and perhaps one for the time
    #[arg(value_name = "FILE.csv")]
    file: PathBuf,
    /// Earlier rows of the same metrics, which are learned from and not printed
    #[arg(long, value_name = "FILE")]
    train: Option<PathBuf>,
    /// One of pattern, zscore, moving_average, isolation_forest, autoencoder
    #[arg(long, value_name = "NAME", default_value = "pattern")]
    detector: Algorithm,
    /// The decimal mark, point or comma, where the numbers leave it open
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
}

#[derive(Serialize)]
struct Scored<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<&'a str>,
    anomaly_score: f64,
    level: Option<Level>,
    signals: Vec<&'a str>,
}

pub fn run(args: Args, common: &Common) -> anyhow::Result<Exit> {
    let train = args.train.as_deref().map(|path| read(path, args.decimal)).transpose()?;
    let table = read(&args.file, args.decimal)?;
    let scores =
        backtest::score(&table, train, args.detector).map_err(|error| Usage(error.to_string()))?;
    let rows = scores.iter().enumerate().map(|(row, score)| Scored {
        timestamp: table.time(row),
        anomaly_score: (score.score * 1e6).round() / 1e6,
        level: score.level,
        signals: score.columns.iter().map(|&column| table.names[column].as_str()).collect(),
    });
    let mut out = BufWriter::new(io::stdout().lock());
    if common.json {
        for row in rows {
            writeln!(out, "{}", serde_json::to_string(&row)?)?;
        }
    } else {
        let timed = table.time(0).is_some();
        let mut csv = csv::Writer::from_writer(&mut out);
        csv.write_record(
            &["timestamp", "anomaly_score", "level", "signals"][usize::from(!timed)..],
        )
        .map_err(io_error)?;
        for row in rows {
            let (score, signals) = (row.anomaly_score.to_string(), row.signals.join("; "));
            let cells = [score.as_str(), row.level.map_or("", Level::name), &printable(&signals)];
            csv.write_record(row.timestamp.into_iter().chain(cells)).map_err(io_error)?;
        }
        csv.flush()?;
    }
    out.flush()?;
    Ok(Exit::DONE)
}

/// Keeps the error's kind, by which a reader that left is known.
fn io_error(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}

fn read(path: &Path, decimal: Option<Decimal>) -> anyhow::Result<Table> {
    let table = Table::read(path, decimal).map_err(|error| Usage(error.to_string()))?;
    for note in &table.notes {
        print_error(&format!("sidecar: {}", printable(&format!("{}: {note}", path.display()))));
    }
    Ok(table)
}
