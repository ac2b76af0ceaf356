//! Finds the baseline that a user means.

use sidecar_core::config::{BaselineScope, BaselineSettings};
use sidecar_core::detect::learned::BaselineKey;
use sidecar_core::model::text::printable;

use super::Error;

/// The one of `keys` that matches `profile` and `image`, where given. An image may be spelled as for Docker.
pub fn choose<'a>(
    keys: &[&'a BaselineKey],
    profile: Option<&str>,
    image: Option<&str>,
) -> Result<&'a BaselineKey, Error> {
    let in_profile =
        || keys.iter().copied().filter(|key| profile.is_none_or(|name| key.profile == name));
    let with_image = |by| {
        let settings = BaselineSettings { by, ..BaselineSettings::default() };
        let wanted = image.map(|image| BaselineKey::of("", image, &settings).image);
        in_profile()
            .filter(|key| wanted.as_ref().is_none_or(|image| key.image == *image))
            .collect::<Vec<_>>()
    };
    let found = [BaselineScope::Tag, BaselineScope::Image].map(with_image);
    match found.iter().find(|keys| !keys.is_empty()).map(Vec::as_slice) {
        Some([only]) => Ok(only),
        Some(several) => Err(Error::Several(flags(several))),
        None if keys.is_empty() => Err(Error::NoBaseline),
        None => Err(Error::NoMatch(flags(keys))),
    }
}

fn flags(keys: &[&BaselineKey]) -> String {
    let word = |text: &str| {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        if is_plain && !text.is_empty() {
            text.to_owned()
        } else {
            format!("'{}'", printable(text).replace('\'', r"'\''"))
        }
    };
    let lines = keys
        .iter()
        .map(|key| format!("--profile {} --image {}", word(&key.profile), word(&key.image)));
    lines.collect::<Vec<_>>().join("\n")
}
