//! Hides tokens and passwords before they are stored.
