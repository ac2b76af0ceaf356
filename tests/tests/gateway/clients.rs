//! Real clients, which trust the gateway only as `sidecar gateway flags` and `sidecar run` have them do.
