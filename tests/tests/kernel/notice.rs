//! The notice's writer, on each thing that a standard error can be.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use rustix::fs::{Mode, OFlags, fcntl_getfl, fcntl_setfl};
use sidecar::sandbox::{Cgroup, Hierarchy};
use sidecar_tests::*;

/// A process that sleeps until it is dropped.
struct Sleeper(Child);

impl Sleeper {
    fn start(cgroup: &TestCgroup, stderr: impl Into<Stdio>) -> Self {
        Self(cgroup.command(workload()).args(["sleep", "600"]).stderr(stderr).spawn().unwrap())
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn cgroup(name: &str) -> (TestCgroup, Cgroup) {
    let made = TestCgroup::new(name);
    let open = Hierarchy::find().unwrap().open(made.relative_path()).unwrap();
    (made, open)
}

/// Each kind of stream: the end that is read, and the end that is written.
fn streams(cgroup: &TestCgroup) -> [(File, OwnedFd); 4] {
    let (pipe, sockets) = (io::pipe().unwrap(), UnixStream::pair().unwrap());
    let path = cgroup.files().join("fifo");
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, Mode::RWXU).unwrap();
    let fifo = rustix::fs::open(&path, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap();
    fcntl_setfl(&fifo, OFlags::empty()).unwrap();
    let fifo_writer = File::options().write(true).open(&path).unwrap();
    let ends: [(OwnedFd, OwnedFd); 4] = [
        (pipe.0.into(), pipe.1.into()),
        (sockets.0.into(), sockets.1.into()),
        (fifo, fifo_writer.into()),
        terminal(),
    ];
    ends.map(|(reader, writer)| (reader.into(), writer))
}

/// Adds to `text` what can be read at once. A terminal's end is an error.
fn has_ended(reader: &mut File, text: &mut Vec<u8>) -> bool {
    fcntl_setfl(&reader, OFlags::NONBLOCK).unwrap();
    !reader.read_to_end(text).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

#[test]
fn a_notice_reaches_the_first_stream_of_a_frozen_sandbox_and_no_file_or_outsider() {
    let ((made, cgroup), (other, _)) = (cgroup("notified"), cgroup("outside"));
    let path = made.files().write("log", "");
    let (master, _slave) = terminal();
    let unfit = [
        Sleeper::start(&other, Stdio::piped()),
        Sleeper::start(&made, File::create(&path).unwrap()),
        Sleeper::start(&made, Stdio::null()),
        Sleeper::start(&made, io::pipe().unwrap().0),
        Sleeper::start(&made, master),
    ];
    let unfit_pids = unfit.each_ref().map(|it| it.0.id());
    assert!(!cgroup.notify(&unfit_pids, "line"));
    for (mut reader, writer) in streams(&made) {
        let sleeper = Sleeper::start(&made, writer);
        made.set_frozen(true);
        // On a busy machine the write can end after the call has given up on it.
        cgroup.notify(&[&unfit_pids[..], &[sleeper.0.id()]].concat(), "line");
        let mut text = Vec::new();
        wait_until("the notice", || has_ended(&mut reader, &mut text) || text.len() >= 4);
        assert!(text.starts_with(b"line"), "{text:?}");
        made.set_frozen(false);
        drop(sleeper);
        // The end comes only if no copy of the descriptor was kept.
        wait_until("the stream's end", || has_ended(&mut reader, &mut text));
        assert!(matches!(&text[..], b"line\n" | b"line\r\n"), "{text:?}");
    }
    assert_eq!(fs::read_to_string(path).unwrap(), "");
}

#[test]
fn a_full_or_unread_stream_gets_no_notice_and_keeps_its_flags() {
    let (made, cgroup) = cgroup("clogged");
    for (reader, writer) in streams(&made) {
        let (mut writer, line) = (File::from(writer), "x".repeat(4000));
        let sleeper = Sleeper::start(&made, writer.try_clone().unwrap());
        let flags = fcntl_getfl(&writer).unwrap();
        // A terminal makes more room a moment after it was filled.
        wait_for("a full stream", || {
            fcntl_setfl(&writer, flags | OFlags::NONBLOCK).unwrap();
            while writer.write(&[0; 4096]).is_ok() {}
            fcntl_setfl(&writer, flags).unwrap();
            (!cgroup.notify(&[sleeper.0.id()], &line)).then_some(())
        });
        assert_eq!(fcntl_getfl(&writer).unwrap(), flags);
        // A write that had blocked would keep the sandbox's turn.
        let free = Sleeper::start(&made, Stdio::piped());
        wait_for("a notice", || cgroup.notify(&[free.0.id()], "line").then_some(()));
        drop(reader);
        wait_for("no reader", || (!cgroup.notify(&[sleeper.0.id()], &line)).then_some(()));
    }
}
