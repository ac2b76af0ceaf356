//! What can be done to a sandbox.

super::named! {
    /// What an executor can be asked to do.
    pub enum Action {
        /// Freeze every process.
        Pause = "pause",
        /// Let them run again.
        Resume = "resume",
        /// End every process.
        Kill = "kill",
    }
}

super::named! {
    /// How an action ended.
    pub enum Outcome {
        /// It was done, and the result checked.
        Done = "done",
        /// It was tried, and did not take.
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
    }
}

super::named! {
    /// What a profile does at the critical level.
    pub enum OnCritical {
        /// Pause the sandbox.
        Pause = "pause",
        /// Kill it.
        Kill = "kill",
        /// Only raise the alert.
        None = "none",
    }
}
