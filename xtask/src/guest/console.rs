//! Shows a guest's console, beside those of other guests.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

/// How many lines a failure repeats. Another guest's may have buried them since.
const KEPT_LINES: usize = 16;

/// Prints each line of `console` after `label`, and returns the last ones when it ends.
pub fn relay(console: impl Read, label: &str) -> String {
    let mut last = VecDeque::new();
    for line in BufReader::new(console).split(b'\n').map_while(Result::ok) {
        let line = format!("{label}{}", String::from_utf8_lossy(&line).trim_end());
        println!("{line}");
        if last.len() == KEPT_LINES {
            last.pop_front();
        }
        last.push_back(line);
    }
    Vec::from(last).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_lines_are_kept_with_one_that_never_ended() {
        let console = [b"old\n".repeat(100), b"\xff\r\ntest stuck ... ".to_vec()].concat();
        let last = relay(&console[..], "6.1| ");
        assert_eq!(last.lines().count(), KEPT_LINES);
        assert!(last.ends_with("6.1| old\n6.1| \u{fffd}\n6.1| test stuck ..."), "{last}");
    }
}
