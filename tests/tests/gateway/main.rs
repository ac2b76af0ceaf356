//! The gateway, between real clients in containers and a real server.

mod bad_input;
mod budgets;
mod capture;
mod clients;
mod rules;
mod runaways;
mod secrets;
mod streams;
mod support;
mod world;
