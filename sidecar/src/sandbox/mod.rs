//! Sandboxes as cgroups: where they are, what they use, and how they are frozen.
