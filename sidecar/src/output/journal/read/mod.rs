//! Reading records back. Nothing here needs the daemon, or checks a signature.

mod authors;
mod changes;
mod describe;
mod lines;
mod query;
mod record;
mod subject;
mod tail;
mod trip;

pub use authors::{Author, Authors};
pub use changes::{ChangeRow, count_changes};
pub(super) use describe::command_line;
pub(super) use lines::{Line, Lines};
pub use query::{Filter, Query, Which};
pub use record::Record;
pub use subject::Subject;
pub use tail::Tail;
pub use trip::{last_trip, last_trips};

pub use super::line::inert;
