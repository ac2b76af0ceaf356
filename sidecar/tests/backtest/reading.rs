//! Files as Grafana and spreadsheets save them read like clean ones, and ambiguous ones are refused.

use sidecar::cli::backtest::{Decimal, Table};

fn read(bytes: impl AsRef<[u8]>, decimal: Option<Decimal>) -> Result<Table, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let name = file.path().to_str().unwrap();
    Table::read(file.path(), decimal).map_err(|error| error.to_string().replace(name, "FILE"))
}

fn column(table: &Table, column: usize) -> Vec<Option<f64>> {
    (0..table.rows()).map(|row| table.value(row, column)).collect()
}

#[test]
fn every_way_of_saving_one_table_gives_the_same_numbers() {
    let clean = "Time,cpu,bytes\n2026-01-31 23:55:00,0.5,900\n2026-02-01 00:00:00,1.25,2048\n";
    let times = |first, second| {
        clean.replace("2026-01-31 23:55:00", first).replace("2026-02-01 00:00:00", second)
    };
    let texts = [
        clean.to_owned(),
        format!("\u{feff}sep=,\r\n{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace(',', "\t"),
        clean.replace(',', ", ").replace('\n', ",\n\n") + ",,,\n",
        clean.replace(',', ";").replace('.', ",").replace("2048", "2.048"),
        clean.replace("2048", "\"2,048\""),
        clean.replace("2048", "2\u{a0}048"),
        clean.replace("2048", "2.048E+03"),
        clean
            .replace("2048", "2 KiB")
            .replace("900", "900 B")
            .replace(".5", ".5%")
            .replace(".25", ".25%"),
        format!("Load report\nExported,2026-02-02\nRows,2\n\n{clean}Total,1.75,2948\n"),
        format!("```csv\n{}```\n", clean.replace("bytes\n", "bytes\n,(cores),(B)\n")),
        format!(
            ",{}",
            clean.replace("\n2026-01", "\n0,2026-01").replace("\n2026-02", "\n1,2026-02")
        ),
        times("2026-01-31,23:55", "2026-02-01,0:00").replace("Time", "Date,Time"),
        times("2026-01-31T23:55:00Z", "2026-02-01T01:00:00+01:00"),
        times("31/01/2026 23:55", "01/02/2026 00:00"),
        times("1/31/26 11:55 PM", "2/1/26 12:00 AM"),
        times("31.01.2026 23:55:00", "01.02.2026 00:00:00"),
        times("31 Jan 2026 23:55", "1 Feb 2026 00:00"),
        times("1769903700", "1769904000"),
        times("1769903700000", "1769904000000"),
        times("46053.996528", "46054"),
    ];
    let utf16 =
        [0xfeff].into_iter().chain(clean.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        let text = String::from_utf8_lossy(&bytes);
        let table = read(&bytes, None).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(table.names, ["cpu", "bytes"], "{text}");
        assert_eq!(column(&table, 0), [Some(0.5), Some(1.25)], "{text}");
        assert_eq!(column(&table, 1), [Some(900.0), Some(2048.0)], "{text}");
        let step = table.seconds(1).unwrap() - table.seconds(0).unwrap();
        assert_eq!(step.round(), 300.0, "{text}");
    }
}

#[test]
fn what_is_not_utf_8_is_read_as_windows_1252() {
    let table = read(b"co\xfbt\n\x801\n\x802\n", None).unwrap();
    assert_eq!(column(&table, 0), [Some(1.0), Some(2.0)]);
    assert_eq!(table.names, ["coût"]);
}

#[test]
fn gaps_stay_gaps_and_what_is_left_out_is_said() {
    let table = read("a,b,host\n1,,x\n2,NaN,x\n3,#DIV/0!,x\n4,5,x\n", None).unwrap();
    assert_eq!(column(&table, 1), [None, None, None, Some(5.0)]);
    assert!(
        table.notes[0].contains("\"host\" holds text")
            && table.notes[1].contains("line 2 and 2 more")
    );
    let notes = read("a,b,\n1,,\n2,NaN,\n", None).unwrap().notes;
    assert_eq!(notes, ["the column \"b\" has no numbers, and was left out"]);
}

#[test]
fn a_file_without_a_header_loses_no_row_and_a_numeric_name_is_no_row() {
    assert_eq!(column(&read("1\n2\n3\n", None).unwrap(), 0), [Some(1.0), Some(2.0), Some(3.0)]);
    let codes = read("Time,200,500\n2026-01-01,7,1\n2026-01-02,8,0\n", None).unwrap();
    assert_eq!((codes.rows(), codes.names), (2, vec!["200".to_owned(), "500".to_owned()]));
}

#[test]
fn what_cannot_be_read_for_sure_is_refused_with_line_value_and_fix() {
    let cases = [
        (
            "a,b\n1,2\n\n3,about 4\n5,6\n",
            "FILE:4: \"about 4\" in the column \"b\" is not a number; correct",
        ),
        ("a,b\n1,about 2\n3,4\n5,6\n", "FILE:2: \"about 2\""),
        ("a\nabout 2\n4\n6\n", "FILE:2: \"about 2\""),
        (
            "a;b\n1;999\n2;1.234\n",
            "FILE:3: \"1.234\" in the column \"b\" could hold a fraction or thousands",
        ),
        (
            "a;b\n1;1.5\n2;2,5\n",
            "FILE:3: \"2,5\" in the column \"b\" is not a number with a decimal point",
        ),
        ("a,b\n1,5 ms\n2,6 B\n", "FILE:3: \"6 B\" in the column \"b\" has another unit"),
        ("a,b\n1,2\n3,4\n5\n", "FILE:4: \"5\" has 1 cells, and line 1 has 2"),
        ("a\n1,5\n2,5\n3,5\n", "FILE:2: \"1 | 5\" has 2 cells, and line 1 has 1; quote"),
        (
            "t,a\n01/02/2026,1\n01/03/2026,2\n",
            "FILE:2: \"01/02/2026\" could have the day or the month first",
        ),
        (
            "time,host,a\n1,x,1\n1,y,9\n2,x,1\n2,y,9\n",
            "FILE:3: \"y\" in the column \"host\" begins a second",
        ),
        ("a,b\n", "FILE: it has no rows of numbers"),
        ("", "FILE: it has no rows of numbers"),
        ("PK\u{3}\u{4}\0\0", "FILE: this is not text"),
    ];
    for (text, expected) in cases {
        let error = read(text, None).unwrap_err();
        assert!(error.starts_with(expected), "{text:?}: {error}");
    }
}

#[test]
fn the_decimal_option_settles_an_open_case() {
    let second = |decimal| column(&read("a;b\n1;999\n2;1.234\n", Some(decimal)).unwrap(), 1)[1];
    assert_eq!([Decimal::Point, Decimal::Comma].map(second), [Some(1.234), Some(1234.0)]);
}

#[test]
fn no_jumble_of_cells_panics() {
    let pieces = [
        ",",
        ",",
        ";",
        "\n",
        "\n",
        "\"",
        "1",
        "20",
        ".",
        "-",
        ":",
        "e",
        "é",
        " ",
        "time",
        "2026-01-05",
        "Total",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let text: String =
            (0..random.usize(..24)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        if let Ok(table) = read(&text, None) {
            let mut values = (0..table.names.len()).flat_map(|metric| column(&table, metric));
            assert!(
                table.rows() > 0 && values.all(|value| value.is_none_or(f64::is_finite)),
                "{text:?}"
            );
        }
    }
}
