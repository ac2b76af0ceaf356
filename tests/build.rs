//! Builds the programs that must run where there are no shared libraries: in containers and guests.
//!
//! Cargo cannot link just one binary of a package statically, so rustc is called directly, and
//! those programs use nothing but `std`.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let target = env::var("TARGET").expect("cargo sets TARGET");
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let sysroot = flags.split('\x1f').find(|flag| flag.starts_with("--sysroot="));
    let linker = env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}"));
    for name in ["workload", "janitor"] {
        println!("cargo::rerun-if-changed=src/bin/{name}");
        run(Command::new(env::var_os("RUSTC").expect("cargo sets RUSTC"))
            .args(["--edition=2024", "--crate-name", name, "-Ctarget-feature=+crt-static"])
            .args(["-Copt-level=1", "-Cstrip=symbols"])
            .args(["--target", &target])
            // A standard library that was built from source can only unwind.
            .arg(sysroot.unwrap_or("-Cpanic=abort"))
            .args(&linker)
            .arg(format!("src/bin/{name}/main.rs"))
            .arg("-o")
            .arg(out.join(name)));
    }

    // Freestanding C needs neither a 32-bit libc nor a second Rust target.
    println!("cargo::rerun-if-changed=src/workload32.c");
    let (compiler, machine) = match target.starts_with("aarch64") {
        true => ("arm-linux-gnueabihf-gcc", &["-marm", "-Wl,-z,max-page-size=65536"][..]),
        false => ("gcc", &["-m32"][..]),
    };
    run(Command::new(compiler)
        .args(machine)
        .args(["-static", "-nostdlib", "-ffreestanding", "-fno-pie", "-no-pie", "-O1"])
        .args(["-fno-stack-protector", "-std=c11", "-Wall", "-Wextra", "-Werror", "-fanalyzer"])
        .args(["src/workload32.c", "-o"])
        .arg(out.join("workload32")));
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
}
