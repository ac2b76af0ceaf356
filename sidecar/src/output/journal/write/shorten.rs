//! Cuts down alerts, commands and requests, so that no sandbox can keep one out of the log by its length.

use sidecar_core::model::text::abridged;
use sidecar_core::model::{AlertRecord, Body, Entry, RequestRecord};

use crate::output::commands;

/// The most characters of one text in a record that would not fit a line, and the most items of a list.
/// A character takes up to six bytes there.
const MAX_CHARS: usize = 1024;
const MAX_ITEMS: usize = 16;
/// The same for a command whose sandbox has spent its budget.
const MAX_CHARS_OVER_BUDGET: usize = 512;
const MAX_ITEMS_OVER_BUDGET: usize = 10;
/// The most characters of a request's path, and of its other texts.
const MAX_PATH_CHARS: usize = 2048;
const MAX_NAME_CHARS: usize = 256;

/// Bounds a request's texts, so that a queue full of requests is bounded in bytes too.
pub fn to_queue(entry: &mut Entry) {
    let Body::Request(record) = &mut entry.body else { return };
    let RequestRecord { request, usage, .. } = &mut **record;
    let model = usage.as_mut().map(|usage| &mut usage.model);
    let names = [&mut request.method, &mut request.domain].into_iter().chain(model);
    let texts = names.map(|name| (name, MAX_NAME_CHARS));
    for (text, most) in texts.chain([(&mut request.path, MAX_PATH_CHARS)]) {
        if text.len() > most {
            *text = abridged(text, most).into_owned();
        }
    }
}

/// Makes `entry` fit a line, and says whether it is of a kind that can be made to.
pub fn to_fit_line(entry: &mut Entry) -> bool {
    match &mut entry.body {
        Body::Alert(record) => alert(record),
        Body::Command(command) => commands::shorten(command, MAX_ITEMS, MAX_CHARS),
        _ => return false,
    }
    true
}

/// Shortens a command, so that a few large ones do not use up what is held for all. Says whether `entry` is one.
pub fn to_save_budget(entry: &mut Entry) -> bool {
    let Body::Command(command) = &mut entry.body else { return false };
    commands::shorten(command, MAX_ITEMS_OVER_BUDGET, MAX_CHARS_OVER_BUDGET);
    true
}

fn alert(alert: &mut AlertRecord) {
    let cut = |text: &mut String| *text = abridged(text, MAX_CHARS).into_owned();
    let evidence = &mut alert.evidence;
    cut(&mut alert.message);
    evidence.paths.truncate(MAX_ITEMS);
    evidence.paths.iter_mut().chain(&mut evidence.folder).for_each(cut);
    if let Some(process) = &mut evidence.process {
        process.argv.truncate(MAX_ITEMS);
        process.argv.iter_mut().chain([&mut process.exe]).for_each(cut);
        process.argv_shortened = true;
    }
    if let Some(file) = evidence.file.as_mut().filter(|file| file.path.len() > MAX_CHARS) {
        file.path.truncate(file.path.floor_char_boundary(MAX_CHARS));
        file.shortened = true;
    }
    if let Some(command) = &mut alert.command {
        commands::shorten(command, MAX_ITEMS, MAX_CHARS);
    }
}
