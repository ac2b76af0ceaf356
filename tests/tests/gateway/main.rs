//! The gateway, between real clients in containers and a real server.

mod clients;
mod world;
