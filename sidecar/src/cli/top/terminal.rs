//! Takes the terminal over, and gives it back however the view ends.

use std::fmt::Write as _;
use std::io::{self, Write, stdin, stdout};

use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use super::line::Line;

/// Enters the alternate screen, cleared, with no cursor and no wrapping, and with bracketed paste.
const ENTER: &str = "\x1b[?1049h\x1b[2J\x1b[?25l\x1b[?7l\x1b[?2004h";
const LEAVE: &str = "\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[0m\x1b[?1049l";
/// For a terminal that does not report its size.
const USUAL_SIZE: (usize, usize) = (80, 24);
/// The most columns, and the most rows, that are drawn.
const LARGEST: u16 = 1000;

pub struct Terminal {
    before: Termios,
    colour: bool,
    /// The rows as last written.
    shown: Vec<String>,
}

impl Terminal {
    pub fn take(colour: bool) -> io::Result<Self> {
        let before = tcgetattr(stdin())?;
        let (saved, report) = (before.clone(), std::panic::take_hook());
        // A panic message would vanish with the alternate screen, and a dead feed thread would leave the view stale.
        std::panic::set_hook(Box::new(move |panic| {
            leave(&saved);
            report(panic);
            std::process::exit(101);
        }));
        let mut terminal = Self { before, colour, shown: Vec::new() };
        terminal.enter()?;
        Ok(terminal)
    }

    /// Sets the terminal up, and has the next frame drawn whole.
    pub fn enter(&mut self) -> io::Result<()> {
        let mut raw = self.before.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        self.shown.clear();
        write(ENTER)
    }

    /// Stops this process, as Ctrl-Z would, until the shell continues it.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave(&self.before);
        kill_process(getpid(), Signal::STOP)?;
        self.enter()
    }

    /// Its columns and rows.
    pub fn size(&self) -> (usize, usize) {
        let size = tcgetwinsize(stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
        size.map_or(USUAL_SIZE, |size| {
            (size.ws_col.min(LARGEST).into(), size.ws_row.min(LARGEST).into())
        })
    }

    /// Writes the rows that have changed.
    pub fn show(&mut self, lines: &[Line]) -> io::Result<()> {
        let rows: Vec<String> = lines.iter().map(|line| line.render(self.colour)).collect();
        let mut changes = String::new();
        for (place, row) in rows.iter().enumerate() {
            if self.shown.get(place) != Some(row) {
                let _ = write!(changes, "\x1b[{};1H\x1b[K{row}", place + 1);
            }
        }
        self.shown = rows;
        write(&changes)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave(&self.before);
    }
}

fn write(text: &str) -> io::Result<()> {
    let mut out = stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Errors mean that the terminal has gone.
fn leave(before: &Termios) {
    let _ = write(LEAVE);
    let _ = tcsetattr(stdin(), OptionalActions::Now, before);
}
