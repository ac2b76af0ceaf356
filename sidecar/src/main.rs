//! The `sidecar` command.

fn main() -> std::process::ExitCode {
    sidecar::cli::main()
}
