//! Recordings of what the pipeline was told, and their replay.
