//! Groups repeats: the first goes out at once, and those that follow it go out as one, with their count.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sidecar_core::config::SinkSettings;

use super::notice::{Notice, Topic};

/// The most groups that are open at once. Past it, the oldest is closed early.
const MAX_GROUPS: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Group {
    sandbox: String,
    /// What its members have in common.
    key: String,
    since: Timestamp,
    /// The newest repeat, with the count of them all.
    held: Option<Notice>,
}

/// The open groups, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repeats(VecDeque<Group>);

/// The grouping key: by path and destination in a sink for programs, and only by rule in a sink for people.
fn key(notice: &Notice, settings: &SinkSettings) -> String {
    let Notice { topic, level, cause, data, .. } = notice;
    let mut key = format!("{topic} {level} {}", cause.as_deref().unwrap_or_default());
    if *topic != Topic::Alert {
        key += &format!(" {} {}", data["message"], data["error"]);
    } else if !settings.is_for_people() {
        key.extend(
            ["path", "address", "port", "domain", "syscall"]
                .map(|field| format!(" {}", data[field])),
        );
    }
    key
}

impl Repeats {
    /// Puts `notice` in `outbox`, unless it repeats a recent one.
    pub fn add(
        &mut self,
        mut notice: Notice,
        settings: &SinkSettings,
        outbox: &mut VecDeque<Notice>,
    ) {
        self.close_due(notice.time, settings.group_for, outbox);
        if notice.topic.is_action() {
            // Repeats from before an action are sent ahead of it, and later alerts start new groups.
            self.close(outbox, |group| group.sandbox == notice.sandbox_id());
        }
        let can_repeat =
            matches!(notice.topic, Topic::Alert | Topic::Gap | Topic::Failed | Topic::DryRun);
        if can_repeat && !settings.group_for.is_zero() {
            let (sandbox, key) = (notice.sandbox_id().to_owned(), key(&notice, settings));
            if let Some(group) =
                self.0.iter_mut().find(|group| group.key == key && group.sandbox == sandbox)
            {
                notice.count += group.held.as_ref().map_or(0, |held| held.count);
                group.held = Some(notice);
                return;
            }
            if self.0.len() == MAX_GROUPS {
                outbox.extend(self.0.pop_front().and_then(|group| group.held));
            }
            self.0.push_back(Group { sandbox, key, since: notice.time, held: None });
        }
        outbox.push_back(notice);
    }

    /// Closes the groups that have been open for `window`, or that a step of the clock has put in the future.
    pub fn close_due(&mut self, now: Timestamp, window: Duration, outbox: &mut VecDeque<Notice>) {
        self.close(outbox, |group| now.duration_since(group.since).unsigned_abs() >= window);
    }

    fn close(&mut self, outbox: &mut VecDeque<Notice>, is_due: impl Fn(&Group) -> bool) {
        self.0.retain_mut(|group| {
            let due = is_due(group);
            outbox.extend(group.held.take_if(|_| due));
            !due
        });
    }
}
