//! A change to a file's contents, as a unified diff.

use std::time::Duration;

use sidecar_core::model::text::printable;
use sidecar_snapshot::{Change, ChangeKind, Diff, Why};
use similar::TextDiff;

use crate::snapshot::path_text;

const MAX_BYTES: u64 = 4 << 20;
/// After this long, the diff is still right, but may not be the shortest.
const TIME_TO_COMPARE: Duration = Duration::from_secs(1);

/// The patch for `change`, or a line on why there is none. It is not yet safe to print.
pub fn patch(diff: &Diff, change: &Change) -> Option<String> {
    if matches!(change.kind, ChangeKind::Changed(it) if !(it.content || it.target || it.file_type))
    {
        return None;
    }
    let path = printable(&path_text(&change.host)).into_owned();
    let contents = diff
        .old_contents(change, MAX_BYTES)
        .and_then(|old| Ok((old, diff.new_contents(change, MAX_BYTES)?)));
    let (old, new) = match contents {
        Ok((None, None)) => return None,
        Ok(both) => both,
        Err(Why::TooLarge) => return Some(format!("{path} is too large to show\n")),
        Err(why) => return Some(format!("{path} cannot be shown: {why}\n")),
    };
    let name = |side: &str, bytes: &Option<_>| {
        bytes.as_ref().map_or("/dev/null".into(), |_| format!("{side}{path}"))
    };
    let (Some(old_text), Some(new_text)) = (as_text(&old), as_text(&new)) else {
        return Some(format!("Binary files {} and {} differ\n", name("a", &old), name("b", &new)));
    };
    let lines = TextDiff::configure().timeout(TIME_TO_COMPARE).diff_lines(old_text, new_text);
    Some(lines.unified_diff().header(&name("a", &old), &name("b", &new)).to_string())
}

fn as_text(bytes: &Option<Vec<u8>>) -> Option<&str> {
    str::from_utf8(bytes.as_deref().unwrap_or_default()).ok().filter(|text| !text.contains('\0'))
}

/// `patch`, with nothing in it that a terminal would obey, but for tabs and line ends.
pub fn for_terminal(patch: &str) -> String {
    let line = |line: &str| {
        let text = line.strip_suffix("\r\n").or(line.strip_suffix('\n')).unwrap_or(line);
        text.split('\t').map(printable).collect::<Vec<_>>().join("\t") + &line[text.len()..]
    };
    patch.split_inclusive('\n').map(line).collect()
}
