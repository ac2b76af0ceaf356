//! Steps that use processes, memory, CPU and time.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{hint, thread};

use crate::numbers::{self, WAIT4, WAITID};
use crate::step::Step;
use crate::sys;

pub fn syscalls(step: &Step) -> io::Result<()> {
    let number = numbers::named(&step.value::<String>(0)).unwrap_or_else(|| step.value(0));
    let count = step.count(1);
    let arguments: Vec<_> = step.values::<isize>(2).into_iter().map(isize::cast_unsigned).collect();
    // SAFETY: the test chooses the call, and passes no address that is mapped here.
    let failed = (0..count).filter(|_| unsafe { sys::call(number, &arguments) }.is_err()).count();
    writeln!(io::stdout(), "syscall: {count} made, {failed} failed")
}

pub fn fork(step: &Step) -> io::Result<()> {
    for _ in 0..step.count(0) {
        // SAFETY: the child makes only async-signal-safe calls.
        match unsafe { sys::fork() } {
            -1 => return Err(io::Error::last_os_error()),
            0 => {
                sys::limit_lifetime();
                loop {
                    sys::pause();
                }
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn allocate(step: &Step) -> io::Result<()> {
    hint::black_box(vec![1u8; step.value(0)].leak());
    Ok(())
}

pub fn spin(step: &Step) -> io::Result<()> {
    let end = Instant::now() + Duration::from_secs_f64(step.value(0));
    // Without a usable vDSO clock, each look at the time is a syscall.
    while Instant::now() < end {
        for round in 0..1_000_000 {
            hint::black_box(round);
        }
    }
    Ok(())
}

pub fn sleep(step: &Step) -> io::Result<()> {
    thread::sleep(Duration::from_secs_f64(step.value(0)));
    Ok(())
}

pub fn wait_for(step: &Step) -> io::Result<()> {
    while !step.path(0).try_exists()? {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub fn print(step: &Step) -> io::Result<()> {
    io::stdout().write_all(&[step.path(0).as_os_str().as_bytes(), b"\n"].concat())
}

pub fn stamp(step: &Step) -> io::Result<()> {
    let now = std::time::UNIX_EPOCH.elapsed().map_err(io::Error::other)?;
    writeln!(io::stdout(), "{} {}", step.path(0).display(), now.as_nanos())
}

pub fn exec(step: &Step) -> io::Result<()> {
    Err(Command::new(step.path(0)).args(&step.words[1..]).exec())
}

pub fn job(step: &Step) -> io::Result<()> {
    const WUNTRACED: usize = 2;
    let child = Command::new(step.path(0)).args(&step.words[1..]).spawn()?.id() as usize;
    let mut status = 0i32;
    // SAFETY: the one address is that of a live `int`.
    unsafe { sys::call(WAIT4, &[child, &raw mut status as usize, WUNTRACED, 0]) }?;
    writeln!(io::stdout(), "job: status {status}")
}

pub fn job_by_waitid(step: &Step) -> io::Result<()> {
    const P_PID: usize = 1;
    const STOPPED_OR_EXITED: usize = 2 | 4;
    // A `waitid` that was repeated with the wrong first argument would report this child, which exits with 200.
    Command::new("/proc/self/exe").stderr(Stdio::null()).spawn()?;
    let child = Command::new(step.path(0)).args(&step.words[1..]).spawn()?.id() as usize;
    let mut info = [0i32; 32];
    // SAFETY: the one address is that of room for a `siginfo_t`.
    unsafe { sys::call(WAITID, &[P_PID, child, info.as_mut_ptr() as usize, STOPPED_OR_EXITED]) }?;
    writeln!(io::stdout(), "job: code {}, status {}", info[2], info[6])
}
