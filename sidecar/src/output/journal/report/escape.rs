//! Keeps a sandbox's text from becoming markup. `askama.toml` applies this to every value in the templates.

use std::fmt;

use askama::filters::{Escaper, Html};
use sidecar_core::model::text::printable;

/// Escapes HTML, and also shows control characters and those that reorder text as escapes.
#[derive(Clone, Copy)]
pub struct PrintableHtml;

impl Escaper for PrintableHtml {
    fn write_escaped_str<W: fmt::Write>(&self, out: W, text: &str) -> fmt::Result {
        Html.write_escaped_str(out, &printable(text))
    }
}
