//! Steps that act on files.

use std::ffi::CString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::step::{Step, bad_usage};
use crate::{sys, uring};

pub fn opens(step: &Step) -> io::Result<()> {
    let path = step.path(0);
    let mut interval = step.option("rate").map(|rate: f64| Duration::from_secs_f64(1.0 / rate));
    let delay = step.option("flat-out-after").map(Duration::from_secs_f64);
    let trigger = step.text("flat-out-on").map(Path::new);

    let start = Instant::now();
    let mut due = start;
    for _ in 0..step.count(1) {
        File::open(path)?;
        let Some(gap) = interval else { continue };
        let now = Instant::now();
        // Catching up after a pause would be a burst.
        due = if now > due + Duration::from_millis(250) { now } else { due } + gap;
        thread::sleep(due.saturating_duration_since(now));
        if delay.is_some_and(|delay| now - start >= delay) || trigger.is_some_and(Path::exists) {
            interval = None;
        }
    }
    Ok(())
}

pub fn make_files(step: &Step) -> io::Result<()> {
    let folder = step.path(0);
    fs::create_dir_all(folder)?;
    (0..step.count(1)).try_for_each(|index| File::create(folder.join(index.to_string())).map(drop))
}

pub fn open_files(step: &Step) -> io::Result<()> {
    let folder = step.path(0);
    (0..step.count(1)).try_for_each(|index| File::open(folder.join(index.to_string())).map(drop))
}

pub fn read(step: &Step) -> io::Result<()> {
    let path = step.path(0);
    let terminated = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let file = match step.text("via") {
        None => sys::openat(sys::AT_FDCWD, &terminated(path)?)?,
        Some("open") => sys::open(&terminated(path)?)?,
        Some("openat") => {
            let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
                bad_usage("via=openat needs a folder and a name")
            };
            sys::openat(File::open(folder)?.as_raw_fd(), &terminated(name.as_ref())?)?
        }
        Some("openat2") => sys::openat2(&terminated(path)?)?,
        Some("uring") => uring::open(&terminated(path)?)?,
        Some(other) => bad_usage(&format!("cannot read via {other}")),
    };
    let mut content = Vec::new();
    File::from(file).read_to_end(&mut content)?;
    io::stdout().write_all(&content)?;
    io::stdout().flush()
}

pub fn create(step: &Step) -> io::Result<()> {
    fs::write(step.path(0), step.words.get(1).map(|text| text.as_bytes()).unwrap_or_default())
}

pub fn truncate(step: &Step) -> io::Result<()> {
    File::options().write(true).truncate(true).open(step.path(0)).map(drop)
}

/// Like `rm -f`, each thread goes on after a refusal; the step fails with the last of them.
pub fn remove_all(step: &Step) -> io::Result<()> {
    let entries = fs::read_dir(step.path(0))?.map(|entry| Ok(entry?.path()));
    let paths = entries.collect::<io::Result<Vec<_>>>()?;
    let share = paths.len().div_ceil(step.option("threads").unwrap_or(1)).max(1);
    thread::scope(|scope| {
        let threads: Vec<_> = paths
            .chunks(share)
            .map(|paths| scope.spawn(|| paths.iter().map(fs::remove_file).fold(Ok(()), keep_error)))
            .collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("unlinking cannot panic"))
    })
}

fn keep_error(so_far: io::Result<()>, next: io::Result<()>) -> io::Result<()> {
    next.and(so_far)
}

pub fn deep(step: &Step) -> io::Result<()> {
    let name = "d".repeat(step.option("name-length").unwrap_or(1));
    for _ in 0..step.count(0) {
        fs::create_dir_all(&name)?;
        env::set_current_dir(&name)?;
    }
    Ok(())
}

pub fn write(step: &Step) -> io::Result<()> {
    let mut file = File::create(step.path(0))?;
    io::copy(&mut io::repeat(b'x').take(step.value(1)), &mut file)?;
    file.sync_all()
}
