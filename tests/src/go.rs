//! Builds the tests' Go programs, which use only the standard library.

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use crate::{Run, Scratch, installed};

/// The path of the program whose source is in `folder` of this package. It is built once for each process.
#[track_caller]
pub fn go_program(folder: &str) -> String {
    static PROGRAMS: LazyLock<Scratch> = LazyLock::new(Scratch::new);
    static BUILT: LazyLock<Mutex<HashSet<String>>> = LazyLock::new(Mutex::default);
    let program = PROGRAMS.join(&folder.replace('/', "-"));
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    if !built.contains(&program) {
        let mut go = Command::new(installed("go"));
        go.args(["build", "-ldflags=-s -w", "-o", &program, "."]).env("GO111MODULE", "off");
        go.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)).run().success();
        built.insert(program.clone());
    }
    program
}
