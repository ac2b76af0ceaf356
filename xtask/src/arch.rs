//! The architectures that sidecar is built for.

use std::path::Path;
use std::process::Command;

/// An architecture.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Arch {
    #[value(alias = "x86_64", alias = "x86-64")]
    Amd64,
    #[value(alias = "aarch64")]
    Arm64,
}

impl Arch {
    /// This machine's.
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };
    /// Both.
    pub const ALL: [Self; 2] = [Self::Amd64, Self::Arm64];

    /// Its name in packages and images.
    pub fn name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    /// Its name for compilers and for QEMU.
    pub fn cpu(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    /// Whether this machine needs a cross compiler and an emulator for it.
    pub fn is_foreign(self) -> bool {
        self != Self::HOST
    }

    /// Rust's name for the target.
    pub fn target(self) -> String {
        format!("{}-unknown-linux-gnu", self.cpu())
    }

    /// The name of a GNU tool, such as `gcc` or `strip`, that works on its programs.
    pub fn tool(self, name: &str) -> String {
        if self.is_foreign() { format!("{}-linux-gnu-{name}", self.cpu()) } else { name.into() }
    }

    /// The folder under which Debian's cross compiler keeps the C library.
    pub fn cross_root(self) -> String {
        format!("/usr/{}-linux-gnu", self.cpu())
    }

    /// A command that runs one of its programs on this machine.
    pub fn command(self, program: &Path) -> Command {
        if !self.is_foreign() {
            return Command::new(program);
        }
        let mut emulator = Command::new(format!("qemu-{}", self.cpu()));
        emulator.args(["-L", &self.cross_root()]).arg(program);
        emulator
    }
}
