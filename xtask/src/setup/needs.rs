//! Everything that has to be installed, by what it is needed for. Add new needs here.

/// A Debian package, installed only when what it provides is missing. So Docker CE, or a Go from
/// elsewhere, is never replaced.
pub struct Debian {
    /// The name that apt knows.
    pub package: &'static str,
    /// A program on `PATH`, or an absolute path.
    pub provides: &'static str,
}

const fn debian(package: &'static str, provides: &'static str) -> Debian {
    Debian { package, provides }
}

/// For compiling anything.
pub const BUILD: &[Debian] = &[debian("gcc", "cc"), debian("libc6-dev", "/usr/include/stdio.h")];

/// For bpf-linker, and for stripping the probes.
pub const LLVM: &[Debian] = &[
    debian("llvm-22", "/usr/lib/llvm-22/bin/llvm-strip"),
    debian("llvm-22-dev", "/usr/lib/llvm-22/lib/libLLVMCore.a"),
    debian("libpolly-22-dev", "/usr/lib/llvm-22/lib/libPolly.a"),
];
