//! The process tree, as the exec records show it.

use std::collections::HashMap;

use jiff::Timestamp;
use sidecar_core::model::text::{abridged, number};
use sidecar_core::model::{Body, Process};

use super::incident::Incident;
use super::table::{Item, Table};
use crate::output::journal::read::command_line;

/// Deeper processes are drawn at this depth.
const MAX_DEPTH: usize = 12;
/// A run of childless siblings with one program is cut down to this many.
const RUN: usize = 3;

pub struct ProcessCells {
    /// The CSS class of each piece of the tree's lines, from left to right.
    pub branches: Vec<&'static str>,
    pub command: String,
    pub note: String,
    pub program: String,
    pub pid: u32,
}

struct Node {
    time: Timestamp,
    process: Process,
    children: Vec<usize>,
}

pub fn tree(incident: &Incident, culprit: Option<u32>) -> Table<ProcessCells> {
    let (mut nodes, mut roots) = (Vec::<Node>::new(), Vec::new());
    let mut by_pid = HashMap::<u32, usize>::new();
    let mut blamed = None;
    for record in incident.execs.records() {
        let Some(Body::Exec(exec)) = record.body() else { continue };
        let (process, place) = (exec.process, nodes.len());
        // A process's second exec is drawn below its first, unless the pid was reused under another parent.
        let earlier = by_pid
            .get(&process.pid)
            .filter(|&&earlier| nodes[earlier].process.ppid == process.ppid);
        match earlier.or_else(|| by_pid.get(&process.ppid?)) {
            Some(&parent) => nodes[parent].children.push(place),
            None => roots.push(place),
        }
        by_pid.insert(process.pid, place);
        if Some(process.pid) == culprit && record.time <= incident.zero() {
            blamed = Some(place);
        }
        nodes.push(Node { time: record.time, process, children: Vec::new() });
    }

    let mut items = Vec::new();
    let mut stack = Vec::new();
    let push = |stack: &mut Vec<_>, siblings: &[usize], above: &str| {
        let plain = |place: usize| nodes[place].children.is_empty() && Some(place) != blamed;
        let alike = |&a: &usize, &b: &usize| {
            plain(a) && plain(b) && nodes[a].process.exe == nodes[b].process.exe
        };
        let mut last = true;
        for run in siblings.chunk_by(alike).rev() {
            let shown = if run.len() > RUN + 1 { RUN } else { run.len() };
            for (index, &place) in run[..shown].iter().enumerate().rev() {
                let more = if index + 1 == shown { run.len() - shown } else { 0 };
                stack.push((place, above.to_owned(), std::mem::take(&mut last), more));
            }
        }
    };
    push(&mut stack, &roots, "");
    while let Some((place, above, last, more)) = stack.pop() {
        let Node { time, process, children } = &nodes[place];
        // Each level above is one character here: `|` while it has siblings to come, and `.` after.
        let mut branches: Vec<_> =
            above.chars().skip(1).map(|level| if level == '|' { "rail" } else { "" }).collect();
        if !above.is_empty() {
            branches.push(if last { "elbow" } else { "elbow rail" });
        }
        let note = if more > 0 {
            format!(" and {} more like it", number(more as f64))
        } else {
            String::new()
        };
        let cells = ProcessCells {
            branches,
            command: abridged(&command_line(process), 600).into(),
            note,
            program: abridged(&process.exe, 200).into(),
            pid: process.pid,
        };
        items.push(Item { time: *time, cells, marked: Some(place) == blamed });
        let below = if above.len() < MAX_DEPTH {
            format!("{above}{}", if last { '.' } else { '|' })
        } else {
            above
        };
        push(&mut stack, children, &below);
    }
    Table::new(incident, &incident.execs, items)
}
