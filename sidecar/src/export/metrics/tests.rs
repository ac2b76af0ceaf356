//! The metrics against a real pipeline, fed with observations.
