//! Network rules, DNS and flow records, with real containers, dnsmasq and servers on a private engine.

mod containment;
mod destinations;
mod flows;
mod listeners;
mod lookups;
mod resolvers;
mod services;
mod world;
