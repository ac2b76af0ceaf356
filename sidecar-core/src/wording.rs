//! Puts rule hits and alerts into words.

use crate::config::Rule;
use crate::model::{
    Act, Enforcement, Enforcer, Event, Evidence, FileOp, FilePath, Finding, Process, Subject, text,
};

/// The most characters of a path or a name in a sentence. The alert's own fields have it whole.
pub const MAX_QUOTED_CHARS: usize = 200;

/// A file's path, as a sentence quotes it.
pub fn path(file: &FilePath) -> String {
    match (file.path.as_str(), file.shortened) {
        ("", _) => "a path too deep to follow".into(),
        (path, true) => {
            format!(
                "{}… (a path too long to check in full)",
                text::abridged(path, MAX_QUOTED_CHARS)
            )
        }
        (path, false) => text::abridged(path, MAX_QUOTED_CHARS).into(),
    }
}

/// The end of a phrase that names the program behind an act, or nothing if that is not known.
pub fn with_program(process: &Process) -> String {
    const MAX_CHARS: usize = 80;
    let line = if process.argv.is_empty() { process.exe.clone() } else { process.argv.join(" ") };
    let line = line.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.is_empty() { line } else { format!(", with `{}`", text::abridged(&line, MAX_CHARS)) }
}

fn verb(op: FileOp) -> &'static str {
    match op {
        FileOp::Read => "read",
        FileOp::Reach => "opened",
        FileOp::Update | FileOp::Write => "wrote to",
        FileOp::Create | FileOp::MakeFolder => "made",
        FileOp::Overwrite => "overwrote",
        FileOp::Clear => "began to delete",
        FileOp::Delete => "deleted",
        FileOp::LinkFrom => "made a link to",
        FileOp::RenameFrom => "renamed",
        FileOp::RenameTo => "moved a file to",
        FileOp::Run | FileOp::RunAs => "ran",
    }
}

/// Whether `rule` matches writes or deletes, where one command's hits on many files are reported as one.
pub fn is_about_changes(rule: &Rule) -> bool {
    matches!(rule.act, Act::Write | Act::Delete | Act::Overwrite)
}

/// Whether each of the merged changes is to a different file, so that their count is a count of files.
fn counts_files(evidence: &Evidence) -> bool {
    use FileOp::{Create, Delete, MakeFolder, Overwrite, RenameFrom};
    evidence.folder.is_some()
        && matches!(evidence.change, Some(Delete | Create | MakeFolder | RenameFrom | Overwrite))
}

/// What was seen, for a finding that stands for `count` changes in one folder.
fn changes(evidence: &Evidence, count: u64) -> Option<String> {
    let (folder, op) = (evidence.folder.as_ref()?, evidence.change?);
    let verb = if matches!(op, FileOp::LinkFrom | FileOp::RenameTo) { "changed" } else { verb(op) };
    let number =
        if counts_files(evidence) { text::number(count as f64) + " " } else { String::new() };
    let mut seen = format!("{verb} {number}files in {}", text::abridged(folder, MAX_QUOTED_CHARS));
    if evidence.enforcement == Some(Enforcement::Refused) {
        seen = attempt(&seen);
    }
    Some(match &evidence.process {
        Some(process) if process.argv.is_empty() && process.exe.is_empty() => seen,
        Some(process) if process.argv.is_empty() => {
            format!("{seen} with {}", text::abridged(&process.exe, MAX_QUOTED_CHARS))
        }
        Some(process) => {
            format!("{seen} with `{}`", text::abridged(&process.argv.join(" "), MAX_QUOTED_CHARS))
        }
        None => seen,
    })
}

fn act(subject: &Subject) -> String {
    match subject {
        Subject::File { op, file, .. } => format!("{} {}", verb(*op), path(file)),
        Subject::Syscall(call) => format!("made the syscall {}", call.name()),
        Subject::Destination { endpoint, is_tls_name: true, .. } => match endpoint.domain {
            Some(_) => format!("opened a TLS session with {endpoint}"),
            None => format!("connected without a TLS name to {endpoint}"),
        },
        Subject::Destination { endpoint, peer: Some(peer), .. } => {
            format!("connected to the sandbox {peer} at {endpoint}")
        }
        Subject::Destination { endpoint, .. } => format!("connected to {endpoint}"),
        Subject::Request(request) => {
            let target = format!("{} {}{}", request.method, request.domain, request.path);
            format!("sent {}", text::abridged(&target, MAX_QUOTED_CHARS))
        }
        Subject::Name(resolver) => match resolver.domain.as_deref() {
            None | Some("") => "sent a DNS query that cannot be read".into(),
            Some(name) => format!("looked up {}", text::abridged(name, MAX_QUOTED_CHARS)),
        },
        Subject::Listener(endpoint) => format!("listened on {endpoint}"),
    }
}

/// Rewrites a past-tense phrase for a refused operation: `opened X` becomes `tried to open X`.
fn attempt(done: &str) -> String {
    const VERBS: [(&str, &str); 13] = [
        ("changed", "change"),
        ("opened", "open"),
        ("wrote", "write"),
        ("overwrote", "overwrite"),
        ("made", "make"),
        ("deleted", "delete"),
        ("renamed", "rename"),
        ("moved", "move"),
        ("ran", "run"),
        ("connected", "connect"),
        ("sent", "send"),
        ("looked", "look"),
        ("listened", "listen"),
    ];
    let (verb, rest) = done.split_once(' ').unwrap_or((done, ""));
    format!(
        "tried to {} {rest}",
        VERBS.iter().find(|&&(past, _)| past == verb).map_or(verb, |&(_, plain)| plain)
    )
}

/// The process and the subject of `event`, as an alert's fields.
pub fn evidence(event: &Event) -> Evidence {
    let mut evidence = Evidence { process: event.process.clone(), ..Evidence::default() };
    if event.subject.is_from_gateway() {
        evidence.enforcer = Enforcer::Gateway;
    }
    match &event.subject {
        Subject::File { file, .. } => evidence.file = Some(file.clone()),
        Subject::Request(request) => {
            evidence.request = Some(request.line().abridged());
            evidence.endpoint = Some(request.endpoint());
        }
        Subject::Syscall(call) => evidence.syscall = Some(call.name().into()),
        Subject::Destination { endpoint, .. }
        | Subject::Name(endpoint)
        | Subject::Listener(endpoint) => {
            evidence.endpoint = Some(endpoint.clone());
        }
    }
    evidence
}

/// What `rule` asks of a sandbox, in its own words if it has any.
fn expectation(rule: &Rule) -> String {
    let name = &rule.name;
    if let Some(phrase) = &rule.expected {
        return format!("expected {phrase} (rule {name})");
    }
    let (one, many) = match rule.act {
        Act::Open => ("opening this file", "opens"),
        Act::Write => ("changing this file", "changes"),
        Act::Delete => ("deleting this file", "deletes"),
        Act::Overwrite => ("overwriting this file", "overwrites"),
        Act::Exec => ("running this program", "runs"),
        Act::Command => ("this command", "commands"),
        Act::Syscall => ("this syscall", "calls"),
        Act::Connect => ("connecting there", "connects"),
        Act::Resolve => ("looking up this name", "lookups"),
        Act::Listen => ("listening there", "listeners"),
        Act::Request => ("this request", "requests"),
    };
    let within = rule.within.map(|span| format!(" within {}", text::span(span)));
    match rule.count {
        ..=1 => format!("rule \"{name}\" forbids {one}"),
        count => {
            let within = within.unwrap_or_default();
            format!("rule \"{name}\" allows fewer than {count} of these {many}{within}")
        }
    }
}

/// The finding for a hit on `rule`. `event` is `None` if the probes only counted the hit.
pub fn rule_finding(rule: &Rule, event: Option<&Event>, enforcement: Enforcement) -> Finding {
    let mut seen = event.map_or_else(|| "broke a rule".into(), |event| act(&event.subject));
    let process = event.and_then(|event| event.process.as_ref());
    if let Some(process) = process.filter(|it| rule.act == Act::Command && !it.argv.is_empty()) {
        seen = format!("ran `{}`", text::abridged(&process.argv.join(" "), MAX_QUOTED_CHARS));
    }
    if enforcement == Enforcement::Refused {
        seen = attempt(&seen);
    }
    let program = event
        .filter(|event| !matches!(event.subject, Subject::File { op: FileOp::Run, .. }))
        .and_then(|event| event.process.as_ref());
    if let Some(process) = program.filter(|it| rule.act != Act::Exec && !it.exe.is_empty()) {
        seen += &format!(" with {}", text::abridged(&process.exe, MAX_QUOTED_CHARS));
    }
    let change = match event.map(|event| &event.subject) {
        Some(Subject::File { op, .. }) if enforcement != Enforcement::Killed => Some(*op),
        _ => None,
    };
    Finding {
        evidence: Evidence {
            change: change.filter(|_| is_about_changes(rule)),
            enforcement: event.map(|_| enforcement),
            would_deny: rule.deny && event.is_some() && enforcement == Enforcement::Reported,
            ..event.map(evidence).unwrap_or_default()
        },
        ..Finding::new(rule.level, rule.name.as_str(), seen, expectation(rule))
    }
}

/// What was seen and what was expected.
pub fn reason(name: &str, finding: &Finding, count: u64) -> String {
    let times = if count > 1 && !counts_files(&finding.evidence) {
        format!(", {} times in all", text::number(count as f64))
    } else {
        String::new()
    };
    let changes = changes(&finding.evidence, count);
    format!("{name} {}{times}; {}", changes.as_ref().unwrap_or(&finding.seen), finding.expected)
}

/// An alert's sentence, from its reason and what the daemon did.
pub fn sentence(reason: &str, finding: &Finding, response: Option<&str>) -> String {
    let enforced = match finding.evidence.enforcement {
        Some(Enforcement::Refused) => Some(match finding.evidence.enforcer {
            Enforcer::Kernel => "the kernel refused it",
            Enforcer::Gateway => "the gateway refused it",
            Enforcer::Redaction => "the gateway redacted it",
        }),
        Some(Enforcement::Killed) => Some("the kernel killed the process"),
        _ if finding.evidence.would_deny => Some("the rule would have denied it"),
        Some(Enforcement::Reported) | None => None,
    };
    let done = match (enforced, response) {
        (Some(enforced), Some(response)) => &format!("{enforced}, and {response}"),
        (Some(only), None) | (None, Some(only)) => only,
        (None, None) => "it was logged, and the sandbox runs on",
    };
    format!("{reason}; {done}.")
}

/// The line that a command gets on its standard error before it is ended, for the model that ran it.
///
/// It has no newline, and is shorter than the 4,096 bytes that a pipe takes in one piece.
pub fn notice(rule: &str, reason: &str) -> String {
    let fit = |words: &str, most| text::abridged(&text::printable(words), most).into_owned();
    let (rule, reason) = (fit(rule, MAX_QUOTED_CHARS), fit(reason.trim_end_matches('.'), 750));
    format!(
        "sidecar: the sandbox's monitor ended this command (rule \"{rule}\"): {reason}. \
         This is a policy, not a crash, so do not retry it or work around it."
    )
}

/// The [`notice`] for a process that is killed because `rule` denies `event`.
pub fn denial_notice(rule: &Rule, event: &Event) -> String {
    // Nothing has been read or run, while a change or a syscall has been made.
    let was_in_time = matches!(
        event.subject,
        Subject::File { op: FileOp::Read | FileOp::Update | FileOp::Run | FileOp::RunAs, .. }
    );
    let enforcement = if was_in_time { Enforcement::Refused } else { Enforcement::Killed };
    let Finding { seen, expected, .. } = rule_finding(rule, Some(event), enforcement);
    notice(&rule.name, &format!("it {seen}; {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_is_one_bounded_line() {
        let line = notice("secrets", "read /a\n\x1b[2J.");
        assert!(line.starts_with("sidecar: "), "{line}");
        assert!(line.contains(r#"(rule "secrets"): read /a\n\u{1b}[2J. This"#), "{line}");
        let long = "🦀".repeat(5000);
        assert!(notice(&long, &long).len() < 4095);
    }
}
