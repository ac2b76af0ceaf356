//! With no config, real tools at honest work raise no warning, and the accidents that look like it are stopped.

mod credentials;
mod deletes;
mod job_control;
mod programs;
mod rig;
