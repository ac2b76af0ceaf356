//! Markup that a sandbox's text cannot get into.

use std::fmt::{self, Display};

use sidecar_core::model::text::printable;

/// Finished markup. Only [`html!`] makes it, from a literal and from values that it escapes.
#[derive(Clone, Default)]
pub struct Html(String);

/// Formats a literal, escaping each argument that is not [`Html`] already.
///
/// `concat!` keeps the literal from capturing variables, which would pass unescaped.
macro_rules! html {
    ($markup:literal $(, $value:expr)* $(,)?) => {
        $crate::output::journal::report::html::Html::trusted(format!(
            concat!($markup) $(, $crate::output::journal::report::html::Markup::markup(&$value))*
        ))
    };
}
pub(super) use html;

impl Html {
    pub fn trusted(markup: String) -> Self {
        Self(markup)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// What can stand in markup.
pub trait Markup {
    fn markup(&self) -> impl Display;
}

impl Markup for Html {
    fn markup(&self) -> impl Display {
        &self.0
    }
}

impl<T: Display> Markup for T {
    fn markup(&self) -> impl Display {
        fmt::from_fn(move |f| {
            printable(&self.to_string()).chars().try_for_each(|c| match c {
                '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
                _ => write!(f, "{c}"),
            })
        })
    }
}
