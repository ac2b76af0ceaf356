//! The types that all other modules share. Of the rest of the crate, they use only `arch`.

mod act;
mod action;
mod command;
mod coverage;
mod finding;
pub mod mask;
mod observation;
mod record;
mod request;
mod resources;
mod runtime;
mod sandbox;
mod signal;
mod snapshot;
pub mod syscall;
mod tally;
pub mod text;
mod time;

pub use act::*;
pub use action::*;
pub use command::*;
pub use coverage::*;
pub use finding::*;
pub use observation::*;
pub use record::*;
pub use request::*;
pub use resources::*;
pub use runtime::*;
pub use sandbox::*;
pub use signal::*;
pub use snapshot::*;
pub use tally::*;
pub use time::*;

/// Declares an enum whose variants each have one spelling, for JSON, the config, metrics and people alike.
#[macro_export]
macro_rules! named {
    ($(#[$doc:meta])* pub enum $name:ident { $($(#[$about:meta])* $variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The variant's spelling.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let found = Self::ALL.iter().find(|variant| variant.name().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| format!("{text:?} is not one of {}", [$($text),+].join(", ")))
            }
        }
    };
}
pub use named;
