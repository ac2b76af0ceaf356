//! Path patterns, and work folders.

use crate::config::error::quoted;

const HOMES: [&str; 2] = ["/root", "/home/*"];

/// A valid glob over whole paths, which starts with `/` or `**`.
///
/// Its syntax is globset's with `literal_separator` and `backslash_escape`, less `{a,b}`, which is expanded beforehand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern(pub String);

/// The globs over whole paths that `text`, which has no braces left, stands for.
pub fn patterns(text: &str) -> Result<Vec<PathPattern>, String> {
    super::check_length(text)?;
    match text.split_once('/').unwrap_or((text, "")) {
        ("~", rest) => HOMES.iter().map(|home| whole(&format!("{home}/{rest}"), text)).collect(),
        (first, _) if first.starts_with(['~', '$']) && text.contains('/') => Err(format!(
            "{} in {} is not expanded; write the full path, or \"~/\" for every home folder",
            quoted(first),
            quoted(text)
        )),
        _ if text.starts_with('/') => Ok(vec![whole(text, text)?]),
        _ => Ok(vec![whole(&format!("**/{text}"), text)?]),
    }
}

fn whole(glob: &str, written: &str) -> Result<PathPattern, String> {
    let mut parts: Vec<&str> = Vec::new();
    for part in components(glob, written)? {
        // `**.pem` is a common way to write `**/*.pem`.
        let (is_deep, name) = match part.strip_prefix("**") {
            Some(rest) if rest.bytes().all(|byte| byte == b'*') => (true, ""),
            Some(_) => (true, &part[1..]),
            None => (false, part),
        };
        if name.replace("\\*", "_").contains("**") {
            return Err(format!(
                "** in {} is not a whole part of the path; write \"/**\" for everything below a folder, or * for part of a name",
                quoted(written)
            ));
        }
        if is_deep && parts.last() != Some(&"**") {
            parts.push("**");
        }
        parts.extend((!name.is_empty()).then_some(name));
    }
    if (glob.ends_with('/') || parts.is_empty()) && parts.last() != Some(&"**") {
        parts.push("**");
    }
    let glob = match parts[..] {
        ["**"] | ["**", "*"] => "/**".to_owned(),
        ["**", ..] => parts.join("/"),
        _ => format!("/{}", parts.join("/")),
    };
    let checked =
        globset::GlobBuilder::new(&glob).literal_separator(true).backslash_escape(true).build();
    checked.map_err(|error| invalid_glob(written, &error))?;
    Ok(PathPattern(glob))
}

/// The error for a glob that globset refuses.
pub fn invalid_glob(written: &str, error: &globset::Error) -> String {
    let why = error.kind().to_string().replace("; ", ", ");
    format!(
        "{} is not a glob ({why}); put a backslash before a character that stands for itself",
        quoted(written)
    )
}

/// The parts of `path`, without the empty ones and `.`.
pub fn components<'a>(path: &'a str, written: &str) -> Result<Vec<&'a str>, String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.contains(&"..") {
        return Err(format!(
            "{} has \"..\", which no resolved path has; write the path that it leads to",
            quoted(written)
        ));
    }
    if path.contains('\0') {
        return Err(format!("{} has a NUL, which no path has; remove it", quoted(written)));
    }
    Ok(parts)
}

/// A work folder: an absolute path, with no glob and no final slash.
pub fn folder(text: &str) -> Result<String, String> {
    super::check_length(text)?;
    let plain = text.strip_suffix("/**").unwrap_or(text);
    if !text.starts_with('/') || plain.contains(['*', '?', '{']) {
        return Err(format!(
            "{} is not a folder's full path; write it like \"/workspace\", with no wildcard",
            quoted(text)
        ));
    }
    Ok(format!("/{}", components(plain, text)?.join("/")))
}
