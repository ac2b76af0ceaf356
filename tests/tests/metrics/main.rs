//! The metrics of a real daemon, and the dashboards and alert rules against a real Prometheus.

mod cap;
mod counts;
mod dashboards;
mod http;
mod panels;
mod rules;
mod spend;
mod support;
