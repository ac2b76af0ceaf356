//! The `sidecar` command.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    sidecar::kernel::use_built_in_resolver();
    sidecar::cli::main()
}
