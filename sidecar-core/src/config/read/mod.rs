//! Reads a config in two passes.
//!
//! First serde fills a struct for each table, whose fields' types check one value each. Then a function for each table
//! checks its keys against each other, and builds the settings. To add a key, give it a field and use it there.

mod context;
mod daemon;
mod defaults;
mod document;
mod engine;
mod executor;
pub mod explain;
pub mod file;
mod limits;
mod matching;
mod profile;
mod rule;
mod scalar;
mod sink;
mod syntax;
mod table;
mod top;
mod value;

use self::context::Context;
use super::error::Problem;
use super::{Config, lint};

/// Reads a whole config.
pub(super) fn config(text: &str, file_name: &str) -> Result<Config, Problem> {
    file::check_size(text.len())?;
    let text = file::tidy(text);
    let mut context = Context::new(&text);
    let document = syntax::parse(&context)?;
    let is_empty = document.get_ref().is_empty();

    let config = document::deserialize(document)
        .and_then(|keys| top::config(keys, &mut context))
        .map_err(|fault| explain::problem(fault, &context))?;

    let mut warnings = context.into_warnings();
    if is_empty {
        let message = "the file sets nothing, so it acts like no config; add a [[profile]]";
        warnings.push(Problem::new(0, message));
    }
    warnings.extend(lint::warnings(&config.profiles));
    warnings.sort_by_key(|warning| warning.line);
    let warnings = warnings.into_iter().map(|warning| warning.in_file(file_name)).collect();
    Ok(Config { file: file_name.to_owned(), text: text.into(), warnings, ..config })
}
