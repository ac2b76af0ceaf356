//! Makes exact, known syscalls for the tests to count. `usage.txt` lists the steps.

#![cfg(not(test))]
// Rust's own start-up opens /proc/self/maps, which would spoil exact counts of opens.
#![no_main]
#![allow(unsafe_code, reason = "raw syscalls are this program's purpose")]

mod dns;
mod files;
mod net;
mod numbers;
mod step;
mod sys;
mod tasks;
mod uring;

use std::ffi::{OsString, c_int};
use std::os::unix::fs::symlink;
use std::{env, fs, io};

use step::{Step, bad_usage};

const EIO: c_int = 5;
const ETIMEDOUT: c_int = 110;

#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    sys::limit_lifetime();
    let words: Vec<OsString> = match env::var("WORKLOAD_STEPS") {
        Ok(steps) => steps.split_whitespace().map(Into::into).collect(),
        Err(_) => env::args_os().skip(1).collect(),
    };
    for words in words.split(|word| word == "+") {
        let tried = words.first().is_some_and(|word| word == "try");
        let step = Step::new(&words[usize::from(tried)..]);
        if let Err(error) = perform(&step) {
            let timed_out = error.kind() == io::ErrorKind::TimedOut;
            let errno = error.raw_os_error().unwrap_or(if timed_out { ETIMEDOUT } else { EIO });
            println!("{}: errno {errno}", step.name);
            if !tried {
                return errno;
            }
        }
    }
    0
}

fn perform(step: &Step) -> io::Result<()> {
    match step.name {
        "syscall" => tasks::syscalls(step),
        "fork" => tasks::fork(step),
        "allocate" => tasks::allocate(step),
        "spin" => tasks::spin(step),
        "sleep" => tasks::sleep(step),
        "wait-for" => tasks::wait_for(step),
        "print" => tasks::print(step),
        "stamp" => tasks::stamp(step),
        "exec" => tasks::exec(step),
        "job" => tasks::job(step),
        "job-by-waitid" => tasks::job_by_waitid(step),

        "opens" => files::opens(step),
        "make-files" => files::make_files(step),
        "open-files" => files::open_files(step),
        "read" => files::read(step),
        "create" => files::create(step),
        "truncate" => files::truncate(step),
        "unlink" => fs::remove_file(step.path(0)),
        "mkdir" => fs::create_dir_all(step.path(0)),
        "rmdir" => fs::remove_dir(step.path(0)),
        "chdir" => env::set_current_dir(step.path(0)),
        "rename" => fs::rename(step.path(0), step.path(1)),
        "link" => fs::hard_link(step.path(0), step.path(1)),
        "symlink" => symlink(step.path(0), step.path(1)),
        "remove-all" => files::remove_all(step),
        "deep" => files::deep(step),
        "write" => files::write(step),

        "tcp" => net::tcp(step),
        "get" => net::get(step),
        "udp" => net::udp(step),
        "udp-until-refused" => net::udp_until_refused(step),
        "udp-connect" => net::udp_connect(step),
        "listen-tcp" => net::listen_tcp(step),
        "listen-udp" => net::listen_udp(step),
        "bind" => net::bind(step),
        "resolve" => dns::resolve(step),
        "reach" => net::reach(step),
        "forge" => dns::forge(step),
        "packet-socket" => net::packet_socket(),
        other => bad_usage(&format!("unknown step {other:?}")),
    }
}
