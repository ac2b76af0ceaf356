//! From observations to findings. Everything here is pure, and is handed the time.

pub mod budget;
pub mod learned;
