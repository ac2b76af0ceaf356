//! How to scan text for a name.

pub use sidecar_scan::is_secret_name;

pub fn ends_with(text: &str, ending: &str) -> bool {
    let start = text.len().checked_sub(ending.len());
    start.is_some_and(|start| text.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes()))
}

/// `pwd` is a password unless it holds a folder. As `;Pwd`, in a connection string, it always is one.
pub fn is_pwd(name: &str, before: Option<u8>, value: &str) -> bool {
    let is_folder =
        || value.trim_start_matches([' ', '"', '\'', '\\']).starts_with(['/', '.', '~', '$', '`']);
    name.trim_start_matches('-').eq_ignore_ascii_case("pwd")
        && (name == "Pwd" && before == Some(b';') || !is_folder())
}

pub fn in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_.".contains(byte)
}

/// Where the run of bytes from `start` on that pass `test` ends.
pub fn run(bytes: &[u8], start: usize, test: impl Fn(&u8) -> bool) -> usize {
    start + bytes[start..].iter().take_while(|byte| test(byte)).count()
}
