//! With no config, real tools at honest work raise no warning, and the accidents that look like it are stopped.

mod commands;
mod credentials;
mod deletes;
mod destruction;
mod job_control;
mod loops;
mod programs;
mod rig;
mod story;
