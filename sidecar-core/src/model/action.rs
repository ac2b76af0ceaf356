//! What can be done to a sandbox.

use super::RunState;

super::named! {
    /// What can be done to a sandbox.
    pub enum Action {
        /// Freeze every process.
        Pause = "pause",
        /// Let them run again.
        Resume = "resume",
        /// End every process.
        Kill = "kill",
        /// End the processes of one command. The daemon does this itself, with no executor.
        EndCommand = "end_command",
    }
}

super::named! {
    /// How an action ended.
    pub enum Outcome {
        /// It was done, and the result checked.
        Done = "done",
        /// It was tried, and had no effect.
        Failed = "failed",
        /// It would have been done, but for `--dry-run`.
        DryRun = "dry_run",
    }
}

super::named! {
    /// What carried out an action.
    pub enum Means {
        /// The sandbox's engine.
        Engine = "engine",
        /// The cgroup's own freezer or kill switch.
        Cgroup = "cgroup",
        /// The service that its profile names as its executor.
        Webhook = "webhook",
    }
}

super::named! {
    /// What a profile does at the critical level.
    pub enum OnCritical {
        /// Pause the sandbox.
        Pause = "pause",
        /// Kill it.
        Kill = "kill",
        /// End the command to blame, or else pause the sandbox.
        EndCommand = "end_command",
        /// Only raise the alert.
        None = "none",
    }
}

/// An action's outcome, and how it came about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    /// `Done` only if the cgroup was seen frozen, running or empty, as asked.
    pub outcome: Outcome,
    /// What did it, or was last tried. `None` if nothing had to be, or could be, done.
    pub means: Option<Means>,
    /// Why it failed; or, if it was done, what went wrong with the executor on the way.
    pub error: Option<String>,
    /// The cgroup's state afterwards. `Stopped` after a failed pause or resume means that the sandbox had ended.
    pub state: RunState,
    /// Whether a pause found the sandbox paused by someone else, and left it so.
    pub paused_by_other: bool,
}
