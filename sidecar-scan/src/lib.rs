//! Finds secrets and personal data in text and in streams, and overwrites them.
//!
//! Text is searched in layers: as it is, with its escapes undone, and with its base64 and hex decoded. A search also
//! says where more input could change its result, and streams hold back just that.

mod automaton;
mod encoded;
mod environment;
mod escapes;
mod grams;
mod hits;
mod keys;
mod known;
mod names;
mod options;
mod overwrite;
mod patterns;
mod rules;
mod scanner;
mod search;
mod streams;

pub use environment::{ENVIRONMENT, secrets_in_environment, variable_of};
pub use hits::{Found, Match};
pub use keys::{is_own_host, key_bodies, key_kinds};
pub use known::Known;
pub use names::is_secret_name;
pub use options::{Options, Personal};
pub use overwrite::overwrite;
pub use rules::Rules;
pub use scanner::Scanner;
pub use streams::{Events, Messages, Mode, Stream};
