//! Parses TOML, and names the likely mistake behind a syntax error.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::value::Source;
use super::{Problem, Result};
use crate::config::error::quoted;

/// The file's root table.
pub fn parse<'a>(source: &Source<'a>) -> Result<Spanned<DeValue<'a>>> {
    let root = DeTable::parse(source.text).map_err(|error| {
        let line = error.span().map_or(0, |span| source.line(span.start));
        let text = source.text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
        let message = error.message().replace('\n', ", ");
        Problem::new(line, slip(text, &message).unwrap_or_else(|| {
            format!("this is not TOML ({message}); check the quotes, commas and brackets here and just above")
        }))
    })?;
    Ok(Spanned::new(root.span(), DeValue::Table(root.into_inner())))
}

fn slip(line: &str, message: &str) -> Option<String> {
    let code = line.split(" #").next()?.trim();
    if code.contains(['“', '”', '‘', '’', '„']) {
        return Some(
            "this line has curly quotes, as a word processor makes; use straight ones: \"".into(),
        );
    }
    if let Some(odd) =
        code.chars().find(|&c| !c.is_ascii() && (c.is_whitespace() || c == '\u{200b}'))
    {
        return Some(format!(
            "this line has an invisible character, U+{:04X}; type it again with plain spaces",
            odd as u32
        ));
    }
    if message.contains("duplicate key") {
        return Some(match code.trim_matches(['[', ']']) {
            table @ ("profile" | "profile.rule") => format!(
                "[{table}] and [[{table}]] are mixed or repeated; write [[{table}]] each time"
            ),
            _ => format!(
                "{} is given twice in one table; remove one, or add the [[profile]] or [[profile.rule]] line that is missing",
                quoted(code.split('=').next()?.trim())
            ),
        });
    }
    if message.contains("escape") {
        return Some(
            "a backslash in double quotes starts an escape; double it, or use single quotes".into(),
        );
    }
    if code.starts_with("```") {
        return Some("this is a Markdown fence, copied with the config; remove both fences".into());
    }
    if code.starts_with("//") || code.starts_with(';') {
        return Some("this is not a TOML comment; start it with #".into());
    }
    let Some((key, value)) = code.split_once('=').map(|(key, value)| (key.trim(), value.trim()))
    else {
        let is_yaml =
            code.ends_with(':') || code.contains(": ") || code.starts_with("- ") || code == "---";
        return (is_yaml || code.starts_with('{')).then(|| {
            "this looks like YAML or JSON, and the config is TOML; write key = \"value\"".into()
        });
    };
    let is_bare = |text: &str| !text.is_empty() && !text.contains(['"', '\'', '[', ']', '=']);
    let list = value
        .strip_prefix('[')
        .and_then(|value| value.strip_suffix(']'))
        .filter(|list| is_bare(list));
    let mended = match (value.to_lowercase().as_str(), list) {
        _ if !key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
            || code.len() > 200 =>
        {
            return None;
        }
        ("", _) => return Some(format!("{key} has no value; give it one, or remove the line")),
        ("true" | "yes" | "on", _) => "true".to_owned(),
        ("false" | "no" | "off", _) => "false".to_owned(),
        (_, Some(list)) => format!("{:?}", list.split(',').map(str::trim).collect::<Vec<_>>()),
        _ if is_bare(value) && !value.starts_with('{') => format!("{value:?}"),
        _ => return None,
    };
    (mended != value).then(|| {
        format!("TOML cannot read the value of {key} as it stands; write {key} = {mended}")
    })
}
