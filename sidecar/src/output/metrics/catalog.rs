//! Every metric's name, type, labels and meaning. `docs/reference/metrics.md` is checked against it.

use std::borrow::Cow;

use sidecar_core::model::Signal;

sidecar_core::model::named! {
    /// A metric's type.
    pub enum Kind {
        /// Only rises, until the daemon restarts.
        Counter = "counter",
        /// Rises and falls.
        Gauge = "gauge",
        /// Counts of observations at or below each of several bounds.
        Histogram = "histogram",
    }
}

/// The labels that identify a series's sandbox. They come before a metric's own.
pub const SANDBOX_LABELS: [&str; 3] = ["profile", "sandbox", "id"];

/// One metric.
#[derive(Clone, Debug)]
pub struct Metric {
    /// Its name.
    pub name: Cow<'static, str>,
    /// Its type.
    pub kind: Kind,
    /// Its labels, without a sandbox's.
    pub own_labels: &'static [&'static str],
    /// What it means.
    pub help: &'static str,
}

impl Metric {
    /// Its labels, in the order in which their values are given.
    pub fn labels(&self) -> impl Iterator<Item = &'static str> {
        let whose =
            if self.name.starts_with("sidecar_sandbox_") { &SANDBOX_LABELS[..] } else { &[] };
        whose.iter().chain(self.own_labels).copied()
    }
}

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)+) => {
        $(
            #[doc = $help]
            pub const $constant: Metric = Metric {
                name: Cow::Borrowed(concat!("sidecar_", $name)),
                kind: Kind::$kind,
                own_labels: &[$(stringify!($label)),*],
                help: $help,
            };
        )+
        #[cfg(test)]
        pub const FIXED: &[Metric] = &[$($constant),+];
    };
}

metrics! {
    SANDBOXES: Gauge "sandboxes" [profile, state, breaker] "Sandboxes, by whether they run and where their breaker stands.";
    STARTED: Counter "sandboxes_started_total" [profile] "Sandboxes that came under watch.";
    ENDED: Counter "sandboxes_ended_total" [profile] "Sandboxes whose watch ended.";
    COVERAGE: Gauge "covered_sandboxes" [profile, kind, coverage] "Sandboxes, by what a denial does to each kind of act.";
    ALERTS: Counter "alerts_total" [profile, level] "Alerts raised. Repeats that were folded into one alert count once.";
    CAUSES: Counter "alerts_by_cause_total" [profile, level, cause] "Alerts raised, by the rule, limit or signal behind them.";
    RESPONSES: Counter "responses_total" [profile, action, outcome] "Pauses, resumes, kills and endings of a command, by how they ended.";
    CONTAINMENT: Histogram "containment_duration_seconds" [profile] "Time from the cause of a trip to the checked pause or kill.";

    COMMANDS: Counter "commands_total" [profile, outcome] "Commands that have ended, by how.";
    COMMAND_DURATION: Histogram "command_duration_seconds" [profile] "Time from a command's start to its end.";
    COMMAND_FILES: Counter "command_files_total" [profile, change] "Files and folders that those commands created, changed and deleted.";
    LOOP_ALERTS: Counter "loop_alerts_total" [profile, level] "Alerts on commands that were repeated with no progress.";

    BASELINE_WARM: Gauge "baseline_warm" [profile, image] "1 once the baseline's rates raise alerts.";
    BASELINE_LEARNED: Gauge "baseline_learned_seconds" [profile, image] "Active time that the baseline has learned from.";
    BASELINE_WARMUP: Gauge "baseline_warmup_seconds" [profile, image] "Active time that the baseline needs to be warm.";
    BASELINE_DISARMED: Gauge "baseline_disarmed" [profile, image] "1 while the baseline's rates trip nothing, because they tripped too many sandboxes.";
    BASELINE_STALLED: Gauge "baseline_stalled" [profile, image, reason] "1 while the baseline learns nothing, for this reason.";
    BASELINE_STEADY: Gauge "baseline_steady" [profile, image] "1 while the baseline has seen steady work, so that local effort can warn and trip.";
    BASELINE_DESTINATIONS: Gauge "baseline_destinations" [profile, image] "How many usual destinations the baseline keeps.";
    BASELINE_DESTINATION_BAND: Gauge "baseline_destination_band" [profile, image, rank, signal, edge] "What one of its three most used destinations usually gets from a sandbox in a second, and where that is off.";
    BASELINE_BAND: Gauge "baseline_band" [profile, image, signal, edge] "Where a signal usually lies, and where it is off, in the signal's unit.";

    SANDBOX_INFO: Gauge "sandbox_info" [image] "Always 1, with the sandbox's image.";
    SANDBOX_POD: Gauge "sandbox_pod_info" [namespace, pod, container] "Always 1, with the sandbox's place in Kubernetes.";
    SANDBOX_STATE: Gauge "sandbox_state" [state] "1 for the state that the sandbox is in, and 0 for the others.";
    SANDBOX_BREAKER: Gauge "sandbox_breaker" [breaker] "1 for where the sandbox's breaker stands, and 0 for the other positions.";
    SANDBOX_TRIPPED: Gauge "sandbox_tripped" [cause] "1, with what tripped the breaker, for as long as it is open.";
    SANDBOX_COVERAGE: Gauge "sandbox_coverage" [kind, coverage] "Always 1, with what a denial does to each kind of act.";
    SANDBOX_SHORTFALLS: Gauge "sandbox_rules_falling_short" [shortfall] "How many of its rules cannot apply to the sandbox, or cannot deny there.";
    SANDBOX_WARM: Gauge "sandbox_baseline_warm" [image] "1 once the sandbox's baseline is warm. Its image is the baseline's.";
    SANDBOX_SIGNAL: Gauge "sandbox_signal" [signal] "What a signal read in the last second, in the signal's unit.";
    SANDBOX_SCORE: Gauge "sandbox_signal_score" [signal] "A signal's Z-score in the last second that was judged against a warm baseline.";
    SANDBOX_ALERTS: Counter "sandbox_alerts_total" [level] "Alerts raised.";
    SANDBOX_LAST_ALERT: Gauge "sandbox_last_alert_timestamp_seconds" [level, cause] "When the last alert of each level was raised.";
    SANDBOX_COMMANDS: Counter "sandbox_commands_total" [outcome] "Commands that have ended, by how.";
    SANDBOX_LOOP: Gauge "sandbox_loop_rounds" [failing] "While the sandbox repeats commands with no progress, how often it has.";

    GATEWAY_UP: Gauge "gateway_up" [] "1 while the gateway takes connections.";
    GATEWAY_RESTARTS: Counter "gateway_restarts_total" [] "Times that the gateway had to be started again.";
    GATEWAY_CONNECTIONS: Gauge "gateway_connections" [] "Connections from sandboxes that the gateway has open.";
    GATEWAY_REQUESTS: Counter "gateway_requests_total" [profile, outcome] "Requests through the gateway, by how they ended.";
    GATEWAY_REFUSALS: Counter "gateway_refusals_total" [profile, fault] "Requests that the gateway refused, by why.";
    GATEWAY_SECRETS: Counter "gateway_secrets_total" [profile, kind] "Secrets and other scanned-for data found in requests, whether redacted, refused or let through.";
    MODEL_CALLS: Counter "model_calls_total" [profile, model] "Calls to models.";
    MODEL_ESTIMATED: Counter "model_estimated_calls_total" [profile, model] "Calls to models whose usage is wholly or partly an estimate.";
    MODEL_TOKENS: Counter "model_tokens_total" [profile, model, direction] "Tokens that those calls sent and received.";
    MODEL_COST: Counter "model_cost_total" [profile, model] "What the calls that have a price cost, in the prices' currency.";
    SANDBOX_REQUESTS: Counter "sandbox_gateway_requests_total" [outcome] "Requests through the gateway, by how they ended.";
    SANDBOX_REFUSALS: Counter "sandbox_gateway_refusals_total" [fault] "Requests that the gateway refused, by why.";
    SANDBOX_SECRETS: Counter "sandbox_gateway_secrets_total" [kind] "Secrets and other scanned-for data found in requests, whether redacted, refused or let through.";
    SANDBOX_CALLS: Counter "sandbox_model_calls_total" [model] "Calls to models.";
    SANDBOX_ESTIMATED: Counter "sandbox_model_estimated_calls_total" [model] "Calls to models whose usage is wholly or partly an estimate.";
    SANDBOX_TOKENS: Counter "sandbox_model_tokens_total" [model, direction] "Tokens that those calls sent and received.";
    SANDBOX_COST: Counter "sandbox_model_cost_total" [model] "What the calls that have a price cost, in the prices' currency.";

    BUILD: Gauge "build_info" [version, tier] "Always 1, with the daemon's version and the tier of its probes.";
    READY: Gauge "ready" [] "1 if a sandbox started now is watched from its first instruction.";
    DRY_RUN: Gauge "dry_run" [] "1 if the daemon only says what it would deny and pause.";
    ENGINE: Gauge "engine_connected" [] "1 while the daemon is connected to every engine that it looks for.";
    ENGINE_UP: Gauge "engine_up" [engine] "1 while the daemon is connected to this engine. They count from 1, in the order of the config.";
    RELOAD: Gauge "config_last_reload_successful" [] "0 if the last reload was refused, so that an older config is in force.";
    PLACES: Gauge "max_sandboxes" [] "How many sandboxes can be watched at once.";
    UNWATCHED: Gauge "unwatched_sandboxes" [] "Sandboxes that should be watched, and cannot be.";
    UNLISTED: Gauge "unlisted_sandboxes" [] "Sandboxes that have no series of their own, because of the cap.";
    GAPS: Counter "gaps_total" [lost] "Times that something was not seen, by what was lost.";
    DROPPED: Counter "dropped_total" [lost] "Things that were lost in those gaps, where their number is known.";

    LOG_HEALTHY: Gauge "log_healthy" [] "1 while records are being written and sealed.";
    LOG_DAMAGED: Gauge "log_damaged" [] "1 if damage was found, when the log was opened or since.";
    LOG_RECORDS: Counter "log_records_total" [] "Records written to the log.";
    LOG_BYTES: Counter "log_written_bytes_total" [] "Bytes written to the log.";
    LOG_DROPPED: Counter "log_dropped_records_total" [] "Records that the log did not keep.";
    LOG_RESTORES: Counter "log_restores_total" [] "Times that files of the log were put back after they had been deleted, moved or replaced.";
    LOG_UNSEALED: Gauge "log_unsealed_records" [] "Records that no signed checkpoint covers yet.";
    LOG_SEALED: Gauge "log_last_seal_timestamp_seconds" [] "When the newest checkpoint was signed.";
    ARCHIVE_HEALTHY: Gauge "log_archive_healthy" [] "With an archive, 1 while it can be written to.";
    ARCHIVE_BACKLOG: Gauge "log_unarchived_records" [] "With an archive, the records that are not in it yet.";

    SINK_HEALTHY: Gauge "sink_healthy" [sink, kind] "0 if the sink is stuck, or its last request or the last save of its place failed.";
    SINK_SENT: Counter "sink_sent_total" [sink, kind] "Messages that the sink has accepted.";
    SINK_FAILURES: Counter "sink_failures_total" [sink, kind] "Requests to the sink that failed.";
    SINK_DROPPED: Counter "sink_dropped_total" [sink, kind] "Messages that the sink refused for good, and records that were pruned before it had them.";
    SINK_BACKLOG: Gauge "sink_backlog" [sink, kind] "Messages that wait for the sink, and records not yet looked at for it.";

    STATE_HEALTHY: Gauge "state_healthy" [] "1 while the state folder is in place, and no save of the breakers or a baseline has failed or stalled.";
    STATE_FAILURES: Counter "state_save_failures_total" [] "Tries to save the breakers or a baseline that failed.";
    RECORDING_HEALTHY: Gauge "recording_healthy" [] "With a recording, 1 while it is being written.";
    CONSOLE_DROPPED: Counter "console_dropped_lines_total" [] "Lines that were dropped because standard error was not read.";

    PROCESS_CPU: Counter "process_cpu_seconds_total" [] "CPU time that the daemon has used. The probes' time is charged to the sandboxes.";
    PROCESS_MEMORY: Gauge "process_resident_memory_bytes" [] "The daemon's resident memory.";
    PROCESS_FILES: Gauge "process_open_fds" [] "The daemon's open file descriptors.";
    PROCESS_MAX_FILES: Gauge "process_max_fds" [] "How many file descriptors the daemon may have open.";
    PROCESS_START: Gauge "process_start_time_seconds" [] "When the daemon started.";
    PROBE_RUNS: Counter "probe_runs_total" [probe] "Times that a probe ran, while the kernel's BPF statistics were on.";
    PROBE_TIME: Counter "probe_run_seconds_total" [probe] "Time that a probe ran for, while the kernel's BPF statistics were on.";
    PINNED: Gauge "probes_pinned" [] "1 if the probes outlive the daemon.";
    SNAPSHOT: Gauge "snapshot_duration_seconds" [] "For how long this scrape held the thread that watches the sandboxes.";
}

/// The name suffix and the help text of a signal's metrics.
fn wording(signal: Signal) -> (&'static str, &'static str) {
    match signal {
        Signal::Syscalls => ("syscalls_total", "Syscalls of every kind."),
        Signal::FileCalls => ("file_calls_total", "Syscalls on files and descriptors."),
        Signal::NetworkCalls => ("network_calls_total", "Syscalls on sockets."),
        Signal::ProcessCalls => {
            ("process_calls_total", "Syscalls that make, signal or wait for processes.")
        }
        Signal::MemoryCalls => ("memory_calls_total", "Syscalls that map or free memory."),
        Signal::FailedCalls => ("failed_calls_total", "Syscalls that returned an error."),
        Signal::Opens => ("opens_total", "Files opened."),
        Signal::Writes => ("writes_total", "Files opened for writing."),
        Signal::Deletes => ("deletes_total", "Files and folders deleted."),
        Signal::Execs => ("execs_total", "Programs started."),
        Signal::Forks => ("forks_total", "Processes and threads made."),
        Signal::Connects => ("connects_total", "Outbound flows begun."),
        Signal::Requests => {
            ("requests_total", "Times that a sandbox began to speak on an outbound flow.")
        }
        Signal::Destinations => (
            "destinations_total",
            "Addresses and ports connected to that had not been tried lately.",
        ),
        Signal::FailedConnects => {
            ("failed_connects_total", "Outbound flows that ended without an answer.")
        }
        Signal::Lookups => ("lookups_total", "DNS queries."),
        Signal::BytesIn => ("received_bytes_total", "Payload bytes received."),
        Signal::BytesOut => ("sent_bytes_total", "Payload bytes sent."),
        Signal::Cpu => ("cpu_seconds_total", "CPU time used."),
        Signal::Memory => ("memory_bytes", "Memory held, without reclaimable page cache."),
        Signal::Tasks => ("tasks", "Live processes and threads."),
        Signal::DiskRead => ("disk_read_bytes_total", "Bytes read from disk."),
        Signal::DiskWritten => ("disk_written_bytes_total", "Bytes written to disk."),
        Signal::Tokens => ("tokens_total", "Tokens sent to models and received from them."),
    }
}

fn of_signal(signal: Signal, scope: &str, own_labels: &'static [&'static str]) -> Metric {
    let (name, help) = wording(signal);
    let kind = if signal.is_gauge() { Kind::Gauge } else { Kind::Counter };
    Metric { name: format!("sidecar_{scope}{name}").into(), kind, own_labels, help }
}

/// A signal, summed over a profile's sandboxes.
pub fn per_profile(signal: Signal) -> Metric {
    of_signal(signal, "", &["profile"])
}

/// A signal of one sandbox.
pub fn per_sandbox(signal: Signal) -> Metric {
    of_signal(signal, "sandbox_", &[])
}
