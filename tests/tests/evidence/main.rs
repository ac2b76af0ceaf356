//! The log against outside programs: Go's verifier, an S3 server, a browser, a full disk and the real daemon.

mod archive;
mod crash;
mod full_disk;
mod go;
mod report;
mod store;
mod support;
