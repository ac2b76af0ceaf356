//! Globs that select sandboxes by their description. Each is parsed with `FromStr`, from the config or from a flag.

use std::path::Path;
use std::str::FromStr;

use globset::{GlobBuilder, GlobSet};

use super::error::quoted;
use super::pattern::{self, path};
use crate::model::Description;

/// The globs of a profile's `match`, or of `watch`'s flags. A list matches by any of its values.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Match {
    /// Sandboxes' names.
    pub names: Vec<NameGlob>,
    /// Names that are left out, whatever else matches.
    pub except_names: Vec<NameGlob>,
    /// Image names.
    pub images: Vec<ImageGlob>,
    /// Labels.
    pub labels: Vec<LabelGlob>,
    /// Cgroup paths.
    pub cgroups: Vec<CgroupGlob>,
    /// Kubernetes namespaces.
    pub namespaces: Vec<NamespaceGlob>,
}

impl Match {
    /// Whether it has no globs.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether each list that is not empty matches `sandbox`.
    pub fn holds(&self, sandbox: &Description) -> bool {
        self.holds_for_some_image(sandbox) && verdict(&self.images, sandbox) != Some(false)
    }

    /// Whether `sandbox` matches, ignoring `images`.
    pub(super) fn holds_for_some_image(&self, sandbox: &Description) -> bool {
        !self.verdicts_without_images(sandbox).contains(&Some(false))
            && verdict(&self.except_names, sandbox) != Some(true)
    }

    /// Whether any one glob matches `sandbox`.
    pub(super) fn holds_in_part(&self, sandbox: &Description) -> bool {
        self.verdicts_without_images(sandbox).contains(&Some(true))
            || verdict(&self.images, sandbox) == Some(true)
    }

    fn verdicts_without_images(&self, sandbox: &Description) -> [Option<bool>; 4] {
        [
            verdict(&self.names, sandbox),
            verdict(&self.labels, sandbox),
            verdict(&self.cgroups, sandbox),
            verdict(&self.namespaces, sandbox),
        ]
    }

    /// Whether `images` names the image of `sandbox` as it was asked for, and not only by another of its names.
    pub(super) fn names_image_of(&self, sandbox: &Description) -> bool {
        self.images.iter().any(|glob| glob.takes(&sandbox.image, true))
    }

    /// Whether this obviously matches every sandbox that `other` matches.
    pub(super) fn covers(&self, other: &Self) -> bool {
        fn covers<T: PartialEq>(wide: &[T], narrow: &[T]) -> bool {
            wide.is_empty()
                || (!narrow.is_empty() && narrow.iter().all(|value| wide.contains(value)))
        }
        let takes_name = |narrow: &NameGlob| {
            self.names.iter().any(|wide| pattern::wildcard(&wide.0.text, &narrow.0.text))
        };
        let names = self.names.is_empty()
            || self.names.iter().any(|name| name.0.text == "*")
            || (!other.names.is_empty() && other.names.iter().all(takes_name));
        names
            && self.except_names.iter().all(|name| other.except_names.contains(name))
            && covers(&self.images, &other.images)
            && covers(&self.labels, &other.labels)
            && covers(&self.cgroups, &other.cgroups)
            && covers(&self.namespaces, &other.namespaces)
    }
}

/// A test of one thing about a sandbox.
trait Selector {
    fn selects(&self, sandbox: &Description) -> bool;
}

/// Whether any of `selectors` selects `sandbox`, or `None` if there are none.
fn verdict(selectors: &[impl Selector], sandbox: &Description) -> Option<bool> {
    (!selectors.is_empty()).then(|| selectors.iter().any(|selector| selector.selects(sandbox)))
}

#[derive(Clone, Debug)]
struct Glob {
    text: String,
    // A set of one, since a lone matcher panics where a set returns an error.
    set: GlobSet,
}

impl Glob {
    fn new(text: &str, stops_at_slash: bool) -> Result<Self, String> {
        // systemd writes a dash in a unit's name as `\x2d`.
        let glob = GlobBuilder::new(text)
            .literal_separator(stops_at_slash)
            .backslash_escape(false)
            .build();
        let set = glob.and_then(|glob| GlobSet::new([glob]));
        Ok(Self {
            text: text.to_owned(),
            set: set.map_err(|error| path::invalid_glob(text, &error))?,
        })
    }

    fn matches(&self, text: impl AsRef<Path>) -> bool {
        self.set.is_match(text)
    }
}

impl PartialEq for Glob {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

fn trimmed(text: &str) -> Result<&str, String> {
    pattern::check_length(text.trim()).map(|()| text.trim())
}

/// A glob over sandboxes' names.
#[derive(Clone, Debug, PartialEq)]
pub struct NameGlob(Glob);

impl FromStr for NameGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // `docker inspect` shows a name with a slash before it.
        Glob::new(trimmed(text)?.trim_start_matches('/'), false).map(Self)
    }
}

impl Selector for NameGlob {
    fn selects(&self, sandbox: &Description) -> bool {
        self.0.matches(sandbox.name.trim_start_matches('/'))
    }
}

/// A glob over Kubernetes namespaces. It never matches a sandbox that is not in a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct NamespaceGlob(Glob);

impl FromStr for NamespaceGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Glob::new(trimmed(text)?, false).map(Self)
    }
}

impl Selector for NamespaceGlob {
    fn selects(&self, sandbox: &Description) -> bool {
        sandbox.pod.as_ref().is_some_and(|pod| self.0.matches(&pod.namespace))
    }
}

/// A glob over an image's names. Without a tag it matches any tag, and `docker.io/library/` may be left out.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageGlob {
    glob: Glob,
    /// Whether it was written in full, so that `docker.io/*` does not become `*`.
    is_in_full: bool,
}

/// How many digits of an id `docker images` shows.
const SHORT_ID: usize = 12;

/// An image's name as `docker images` shows it.
fn short_image(image: &str) -> &str {
    let image = image.trim_start_matches("index.docker.io/").trim_start_matches("docker.io/");
    image.strip_prefix("library/").unwrap_or(image)
}

impl FromStr for ImageGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = trimmed(text)?;
        let short = short_image(text);
        Ok(Self { glob: Glob::new(short, false)?, is_in_full: short != text })
    }
}

impl Selector for ImageGlob {
    fn selects(&self, sandbox: &Description) -> bool {
        self.takes(&sandbox.image, true)
            || sandbox.image_names.iter().any(|name| self.takes(name, false))
    }
}

impl ImageGlob {
    /// Whether `image` matches. Unless the image was requested that way, an id or digest cannot match as a name or tag.
    fn takes(&self, image: &str, was_asked_for: bool) -> bool {
        let written = &self.glob.text;
        if let Some(digits) = image.strip_prefix("sha256:").filter(|_| !was_asked_for) {
            let start = written.trim_start_matches("sha256:").trim_end_matches('*');
            return written.starts_with("sha256:") && self.glob.matches(image)
                || start.len() >= SHORT_ID && digits.starts_with(start);
        }
        let image = short_image(image);
        let has_registry = image
            .split_once('/')
            .is_some_and(|(host, _)| host.contains(['.', ':']) || host == "localhost");
        if image.is_empty() || (self.is_in_full && has_registry) {
            return false;
        }
        let (tagged, digest) = image.split_once('@').unwrap_or((image, ""));
        let split = tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = split.unwrap_or((tagged, "latest"));
        if !was_asked_for && !digest.is_empty() && !written.contains('@') {
            return self.glob.matches(repository);
        }
        [image, repository, &format!("{repository}:{tag}")]
            .iter()
            .any(|form| self.glob.matches(form))
            || (!digest.is_empty() && self.glob.matches(format!("{repository}@{digest}")))
    }
}

/// A label, written `KEY=GLOB`, or `KEY` for any value.
#[derive(Clone, Debug, PartialEq)]
pub struct LabelGlob {
    key: Glob,
    value: Glob,
}

impl FromStr for LabelGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = trimmed(text)?.split_once('=').unwrap_or((text, "*"));
        if key.trim().is_empty() || key.trim().contains(' ') {
            return Err(format!(
                "{} is not a label; write KEY=VALUE, or KEY for any value",
                quoted(text)
            ));
        }
        Ok(Self { key: Glob::new(key.trim(), false)?, value: Glob::new(value.trim(), false)? })
    }
}

impl Selector for LabelGlob {
    fn selects(&self, sandbox: &Description) -> bool {
        sandbox.labels.iter().any(|(key, value)| self.key.matches(key) && self.value.matches(value))
    }
}

/// A glob over cgroups' paths from the root of the v2 tree. `*` stops at a slash, and `**` does not.
#[derive(Clone, Debug, PartialEq)]
pub struct CgroupGlob(Glob);

impl CgroupGlob {
    /// The glob, which starts with `/`.
    pub fn as_str(&self) -> &str {
        &self.0.text
    }

    /// Whether the glob matches the cgroup at `path`, which starts with `/`. The root cgroup never matches.
    pub fn matches(&self, path: &Path) -> bool {
        path.parent().is_some() && self.0.matches(path)
    }

    /// The deepest cgroup that every match is, or lies below.
    pub fn fixed_part(&self) -> &Path {
        let text = self.as_str();
        let Some(wild) = text.find(['*', '?', '[', '{', '\\']) else { return Path::new(text) };
        Path::new(&text[..text[..wild].rfind('/').unwrap_or(0).max(1)])
    }
}

impl FromStr for CgroupGlob {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // People paste the path from `/proc/PID/cgroup`, or the folder under the usual mount.
        let parts = path::components(trimmed(text)?.trim_start_matches("0::"), text)?;
        match &parts[..] {
            [] | ["sys", "fs", "cgroup"] | ["sys", "fs", "cgroup", "unified"] => Err(format!(
                "{} is the root cgroup, which is the whole host; name a cgroup below it",
                quoted(text)
            )),
            ["sys", "fs", "cgroup", "unified", below @ ..]
            | ["sys", "fs", "cgroup", below @ ..]
            | below => Glob::new(&format!("/{}", below.join("/")), true).map(Self),
        }
    }
}

impl Selector for CgroupGlob {
    fn selects(&self, sandbox: &Description) -> bool {
        sandbox.cgroup.as_deref().is_some_and(|path| self.matches(path))
    }
}
