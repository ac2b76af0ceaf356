//! What calls to models spend: reading their usage, pricing it, and keeping a sandbox within its budget.

mod answer;
mod call;
mod events;
mod json;
mod key;
mod ledger;
mod price;
mod prompt;
mod route;
#[cfg(test)]
mod tests;
mod usage;

pub use call::Call;
pub use ledger::{Admission, Ledger, Reservation};
