//! From a baseline to a least-privilege profile and a seccomp profile.
