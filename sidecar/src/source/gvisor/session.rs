//! The trace session that runsc is given.

use std::path::Path;

use serde_json::{Value, json};
use sidecar_common::syscall::FIRST_RESERVED;

/// The file for runsc's `--pod-init-config` that has every sandbox report to the sink at `socket`.
pub fn session(socket: &Path) -> Value {
    let point = |name: String, context: &[&str], more: &[&str]| json!({ "name": name, "context_fields": context, "optional_fields": more });
    let (who, who_and_where) = (&["group_id"][..], &["group_id", "cwd"][..]);
    let named = [
        ("container/start", &[][..], &[][..]),
        ("sentry/clone", who, &[]),
        ("sentry/execve", who, &[]),
        ("syscall/open/exit", who_and_where, &[]),
        ("syscall/creat/exit", who_and_where, &[]),
        ("syscall/openat/exit", who_and_where, &["fd_path"]),
        ("syscall/socket/exit", who, &[]),
        ("syscall/connect/exit", who_and_where, &[]),
    ];
    let named = named.into_iter().map(|(name, context, more)| point(name.into(), context, more));
    // These are the host's own numbers.
    let calls =
        (0..FIRST_RESERVED).map(|call| point(format!("syscall/sysno/{call}/exit"), who, &[]));
    json!({ "trace_session": {
        "name": "Default",
        "ignore_missing": true,
        "points": named.chain(calls).collect::<Vec<_>>(),
        "sinks": [{
            "name": "remote",
            // A sandbox starts without the daemon, and waits for a slow one for 1.5 ms at most in a syscall.
            "ignore_setup_error": true,
            "config": { "endpoint": socket, "retries": 4, "backoff": "100us", "backoff_max": "1ms" },
        }],
    }})
}
