//! Patterns for command lines.

use super::path::invalid_glob;
use crate::config::error::quoted;

/// A valid glob over a program's base name and its arguments, joined by spaces. Its wildcards match any byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommandPattern(pub String);

/// The pattern that `text`, which has no braces left, stands for.
pub fn patterns(text: &str) -> Result<Vec<CommandPattern>, String> {
    // `rm {-r,} x` leaves two spaces, and `git push {,*}` a last one.
    let glob = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    super::check_length(&glob)?;
    let program = glob.split([' ', '*']).next().unwrap_or_default();
    if let Some((folder, _)) = program.rsplit_once('/') {
        return Err(format!(
            "{} names its program by a path, and a command starts with a base name; write {}",
            quoted(text),
            quoted(&glob[folder.len() + 1..])
        ));
    }
    let checked = globset::GlobBuilder::new(&glob).backslash_escape(true).build();
    checked.map_err(|error| invalid_glob(text, &error))?;
    Ok(vec![CommandPattern(glob)])
}
