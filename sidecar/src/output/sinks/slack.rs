//! A notice as a message for Slack, or for a chat that takes Slack's webhooks.

use serde_json::{Value, json};
use sidecar_core::model::text::number;

use super::notice::{Notice, Origin, Topic, clean};
use crate::output::journal::Checkpoint;

/// Text to go between backticks, where no chat sees a mention, a link or markup in it.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "ˋ")
}

fn block(text: &str) -> String {
    format!("```\n{}\n```", escape(text.trim_end()))
}

/// The Slack message. For a pause or a kill it carries `checkpoint`, which so leaves the host without an extra message.
pub fn body(notice: &Notice, origin: &Origin, checkpoint: Option<&Checkpoint>) -> Value {
    let title = match notice.topic {
        Topic::Alert => &format!("Alert ({})", notice.level),
        Topic::Started => "Started",
        Topic::Ended => "Ended",
        Topic::Paused => "Paused",
        Topic::Resumed => "Resumed",
        Topic::Killed => "Killed",
        Topic::CommandEnded => "Command ended",
        Topic::Failed => "Action failed",
        Topic::DryRun => "Dry run",
        Topic::Gap => "Gap",
        Topic::Daemon => "Daemon",
        Topic::Checkpoint => "Checkpoint",
    };
    let code = |text: &str| format!("`{}`", escape(&clean(text)));
    let mut text = format!("*{title}*");
    text.extend(notice.sandbox.iter().map(|sandbox| format!(" {}", code(&sandbox.name))));
    text += &format!(" on {}", code(origin.host));
    let labels = origin.settings.labels.iter().filter(|&(name, _)| name != "host");
    text.extend(labels.map(|(name, value)| format!(" {}", code(&format!("{name}={value}")))));
    text += &format!(" at {:.0}", notice.time);
    if notice.count > 1 {
        text += &format!(", {} times", number(notice.count as f64));
    }
    text += &format!("\n{}", block(notice.note().unwrap_or(&notice.summary)));
    if let (Topic::Paused, Some(sandbox)) = (notice.topic, &notice.sandbox) {
        let command = |verb: &str| code(&format!("sidecar {verb} {}", sandbox.name));
        text += &format!(
            "\nLook with {}, and free it with {}.",
            command("log report"),
            command("resume")
        );
    }
    let mut body = json!({ "text": text, "unfurl_links": false, "unfurl_media": false });
    if let (Topic::Paused | Topic::Killed, Some(checkpoint)) = (notice.topic, checkpoint) {
        let title = "The log's checkpoint, for sidecar log verify --checkpoint";
        body["attachments"] = json!([{ "title": title, "fallback": title, "text": block(&checkpoint.text), "mrkdwn_in": ["text"] }]);
    }
    body
}
