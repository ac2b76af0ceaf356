//! Which baseline a sandbox belongs to.

use serde::{Deserialize, Serialize};

use crate::config::{BaselineScope, BaselineSettings};

/// The name of a baseline.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BaselineKey {
    /// The profile's name.
    pub profile: String,
    /// The image, or nothing where the sandboxes have none or the whole profile shares one baseline.
    pub image: String,
}

impl BaselineKey {
    /// The key for a sandbox of `profile` that runs `image`, which is empty for a plain cgroup.
    pub fn of(profile: &str, image: &str, settings: &BaselineSettings) -> Self {
        let (repository, tag) = split(image);
        let image = match settings.by {
            BaselineScope::Profile => String::new(),
            BaselineScope::Tag if !tag.is_empty() => format!("{repository}{tag}"),
            BaselineScope::Tag | BaselineScope::Image => repository.to_owned(),
        };
        Self { profile: profile.to_owned(), image }
    }
}

/// The repository as Docker shows it, and the tag or else the digest, with its separator.
fn split(image: &str) -> (&str, &str) {
    if image.is_empty() || image.starts_with("sha256:") {
        return (image, "");
    }
    let hub = ["docker.io/library/", "docker.io/", "index.docker.io/library/", "index.docker.io/"];
    let image = hub.iter().find_map(|prefix| image.strip_prefix(prefix)).unwrap_or(image);
    let (name, digest) = image.split_at(image.find('@').unwrap_or(image.len()));
    // A colon before the last slash belongs to the registry's port.
    match name.rfind(':').filter(|&colon| !name[colon..].contains('/')) {
        Some(colon) => name.split_at(colon),
        None => (name, if digest.is_empty() { ":latest" } else { digest }),
    }
}

impl std::fmt::Display for BaselineKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.image.as_str() {
            "" => f.pad(&self.profile),
            image => f.pad(&format!("{}/{image}", self.profile)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(image: &str, by: BaselineScope) -> String {
        BaselineKey::of("p", image, &BaselineSettings { by, ..Default::default() }).to_string()
    }

    #[test]
    fn every_spelling_of_a_repository_shares_a_baseline() {
        for image in ["coder", "coder:3", "docker.io/library/coder:3@sha256:ab", "coder@sha256:ab"]
        {
            assert_eq!(key(image, BaselineScope::Image), "p/coder");
        }
        assert_eq!(key("host:5000/a/b", BaselineScope::Image), "p/host:5000/a/b");
        assert_eq!(key("sha256:ab", BaselineScope::Image), "p/sha256:ab");
    }

    #[test]
    fn the_scope_keeps_the_tag_or_drops_the_image() {
        assert_eq!(key("host:5000/b:3@sha256:ab", BaselineScope::Tag), "p/host:5000/b:3");
        assert_eq!(key("coder", BaselineScope::Tag), "p/coder:latest");
        assert_eq!(key("", BaselineScope::Tag), "p");
        assert_eq!(key("coder:3", BaselineScope::Profile), "p");
    }
}
