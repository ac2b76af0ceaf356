//! Takes the terminal over, and gives it back however the view ends.

use std::io::{self, Stdout, stdout};
use std::mem::ManuallyDrop;

use crossterm::event::{DisableBracketedPaste, EnableBracketedPaste};
use crossterm::terminal::{
    DisableLineWrap, EnableLineWrap, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode,
    enable_raw_mode, window_size,
};
use crossterm::{cursor, execute};
use ratatui::prelude::{Buffer, Color, CrosstermBackend, Rect};
use ratatui::{TerminalOptions, Viewport};
use rustix::process::{Signal, getpid, kill_process};

/// For a terminal that does not report its size.
const DEFAULT_AREA: Rect = Rect::new(0, 0, 80, 24);
/// The most columns, and the most rows, that are drawn.
const MAX_SIZE: u16 = 1000;

pub struct Terminal {
    /// Never dropped: its destructor reports with `eprintln!`, which panics once the terminal has closed.
    inner: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    colour: bool,
}

impl Terminal {
    pub fn open(colour: bool) -> io::Result<Self> {
        let report = std::panic::take_hook();
        // A panic message would vanish with the alternate screen, and a dead feed thread would leave the view stale.
        std::panic::set_hook(Box::new(move |panic| {
            leave();
            report(panic);
            std::process::exit(101);
        }));
        let options = TerminalOptions { viewport: Viewport::Fixed(area()) };
        let inner = ratatui::Terminal::with_options(CrosstermBackend::new(stdout()), options)?;
        let mut terminal = Self { inner: ManuallyDrop::new(inner), colour };
        terminal.enter()?;
        Ok(terminal)
    }

    /// Sets the terminal up, and has the next frame drawn whole.
    pub fn enter(&mut self) -> io::Result<()> {
        enable_raw_mode()?;
        // Bracketed paste keeps a pasted "y" from confirming an action.
        execute!(stdout(), EnterAlternateScreen, DisableLineWrap, EnableBracketedPaste)?;
        self.inner.resize(area())
    }

    /// Stops this process, as Ctrl-Z would, until the shell continues it.
    pub fn suspend(&mut self) -> io::Result<()> {
        leave();
        kill_process(getpid(), Signal::STOP)?;
        self.enter()
    }

    /// Sets the terminal up again after SIGCONT.
    pub fn resume(&mut self) -> io::Result<()> {
        // After a SIGSTOP from outside, the shell has reset the modes while crossterm still takes them for raw.
        disable_raw_mode()?;
        self.enter()
    }

    pub fn draw(&mut self, view: impl FnOnce(&mut Buffer)) -> io::Result<()> {
        let area = area();
        if area != self.inner.get_frame().area() {
            self.inner.resize(area)?;
        }
        self.inner.draw(|frame| {
            view(frame.buffer_mut());
            if !self.colour {
                frame.buffer_mut().set_style(area, Color::Reset);
            }
        })?;
        Ok(())
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        leave();
    }
}

fn area() -> Rect {
    match window_size() {
        Ok(size) if size.columns > 0 && size.rows > 0 => {
            Rect::new(0, 0, size.columns.min(MAX_SIZE), size.rows.min(MAX_SIZE))
        }
        _ => DEFAULT_AREA,
    }
}

/// Errors mean that the terminal has closed.
fn leave() {
    let _ = execute!(
        stdout(),
        DisableBracketedPaste,
        EnableLineWrap,
        cursor::Show,
        LeaveAlternateScreen
    );
    let _ = disable_raw_mode();
}
