//! The real daemon's sinks: a real Alertmanager, OpenTelemetry's own types, and a mock that records and fails.

mod alertmanager;
mod otlp;
mod receiver;
mod storage;
mod support;
mod webhook;
