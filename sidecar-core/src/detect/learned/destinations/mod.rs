//! The moving averages of what a sandbox sends to each destination, of the destinations that it tries in vain, and of its tokens.
//!
//! An agent is wild in local effort and regular in what it sends, so these judge every baseline alike. Each threshold
//! has a prior, which holds for a destination that the baseline has never seen.

mod amounts;
mod calls;
mod conversations;
mod excess;
mod norm;
mod peaks;
mod peer;
mod sweep;
mod tokens;
mod traffic;
mod trickle;
mod usual;

pub use excess::Excess;
pub use norm::Terms;
pub use tokens::FLOOR as TOKENS_FLOOR;
pub use traffic::Traffic;
pub use usual::{DestinationBand, DestinationStatus, Destinations};
