//! Hands a target to libFuzzer, which only `cargo xtask fuzz` links in.

#![expect(unsafe_code, reason = "libFuzzer is a C++ library")]

use std::ffi::{CString, c_char, c_int};
use std::sync::OnceLock;
use std::{io, ptr, slice};

const IS_LINKED: bool = option_env!("SIDECAR_LIBFUZZER").is_some();

type Check = fn(&[u8]) -> bool;

static CHECK: OnceLock<Check> = OnceLock::new();

unsafe extern "C" {
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *const *const c_char,
        test: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// A panic cannot leave this function, so it aborts, and libFuzzer saves the input.
unsafe extern "C" fn test(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer passes an allocation of `size` bytes that outlives the call.
    let input = unsafe { slice::from_raw_parts(data, size) };
    CHECK.wait()(input);
    0
}

/// Runs libFuzzer on `check`, with `arguments` as its command line.
pub fn run(check: Check, program: &str, arguments: &[String]) -> io::Result<()> {
    if !IS_LINKED {
        return Err(io::Error::other("this build has no libFuzzer; run `cargo xtask fuzz`"));
    }
    CHECK.get_or_init(|| check);
    let words = [program].into_iter().chain(arguments.iter().map(String::as_str));
    let words = words.map(CString::new).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
    let (mut count, mut first) = (words.len() as c_int, pointers.as_ptr());
    // SAFETY: `first` leads to `count` strings and a null, which outlive the call.
    match unsafe { LLVMFuzzerRunDriver(&mut count, &mut first, test) } {
        0 => Ok(()),
        status => Err(io::Error::other(format!("libFuzzer ended with {status}"))),
    }
}
