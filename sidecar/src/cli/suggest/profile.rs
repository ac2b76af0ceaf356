//! Writes the profile: one allow-list for each kind of event, each checked against the config's bounds.

use std::collections::BTreeMap;

use sidecar_core::config::{Config, ConfigError, Selection};
use sidecar_core::detect::learned::{Baseline, BaselineKey, ThingKind};
use sidecar_core::model::Act;
use sidecar_core::model::text::printable;
use sidecar_core::policy::Rulebook;

use super::paths::Paths;
use super::some_of;

/// The patterns that a list of programs, and one of folders, may have before it is widened.
const MAX_PROGRAMS: usize = 200;
const MAX_FOLDERS: usize = 48;
/// A host's ports past this many become one range.
const MAX_PORTS: usize = 8;
/// What programs read of these differs with each locale, library and process id.
const SYSTEM: [&str; 8] = ["/bin", "/dev", "/etc", "/lib", "/lib*", "/proc", "/sys", "/usr"];
/// Any program may turn out to write to these.
const SINKS: [&str; 3] = ["/dev/null", "/dev/tty", "/dev/pts/*"];

struct List {
    name: &'static str,
    act: Act,
    /// The kinds of baseline entry that this list is built from.
    kinds: &'static [ThingKind],
    about: &'static str,
}

const LISTS: [List; 7] = [
    List {
        name: "learned-programs",
        act: Act::Exec,
        kinds: &[ThingKind::Program],
        about: "Programs, by their resolved paths. A star stands for a part that varies, such as a version.",
    },
    List {
        name: "learned-writes",
        act: Act::Write,
        kinds: &[ThingKind::Written, ThingKind::Deleted],
        about: "Folders in which files are made, changed or renamed.",
    },
    List {
        name: "learned-deletes",
        act: Act::Delete,
        kinds: &[ThingKind::Deleted],
        about: "Folders from which files are deleted or moved away.",
    },
    List {
        name: "learned-destinations",
        act: Act::Connect,
        kinds: &[ThingKind::Destination],
        about: "Destinations. The sandbox's own resolver needs no entry.",
    },
    List {
        name: "learned-names",
        act: Act::Resolve,
        kinds: &[ThingKind::Name],
        about: "Names that are looked up.",
    },
    List {
        name: "learned-listeners",
        act: Act::Listen,
        kinds: &[ThingKind::Listener],
        about: "Listeners. A star stands for a port that the kernel picks.",
    },
    List {
        name: "learned-reads",
        act: Act::Open,
        kinds: &[ThingKind::Read, ThingKind::Written, ThingKind::Deleted],
        about: "Folders that are read. A fast search can outrun the learning, so this only reports: deny once it stays quiet.",
    },
];

pub fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// The opening comment.
pub fn head(key: &BaselineKey, learned: &str, warnings: &[String]) -> String {
    let notes = warnings.iter().map(|warning| format!("# Warning: {}.\n", printable(warning)));
    format!(
        "# Allows what the baseline {} did in {learned} of activity. Read it through, and try it with --dry-run.\n{}\n",
        printable(&key.to_string()),
        notes.collect::<String>(),
    )
}

/// The learned rules, between the `start` and the `end` of a config. A rule that cannot cover the baseline is left out, with
/// a warning.
pub fn with_rules(
    baseline: &Baseline,
    deny: bool,
    (start, end): (&str, &str),
    warnings: &mut Vec<String>,
) -> String {
    let mut config = start.to_owned();
    for list in &LISTS {
        match list.fitted(baseline, deny, (&config, end), warnings) {
            Ok(rule) => config += &rule,
            Err(why) => warnings.push(format!("there is no {} rule, since {why}", list.act)),
        }
    }
    config + end
}

/// Whether a rule of this name came from an earlier suggestion.
pub fn is_learned(name: &str) -> bool {
    LISTS.iter().any(|list| list.name == name)
}

fn parse(rules: &str) -> Result<Config, ConfigError> {
    Config::parse(&format!("[[profile]]\nname = \"trial\"\n{rules}"), "")
}

fn fits(config: &str) -> bool {
    Config::parse(config, "")
        .is_ok_and(|config| Rulebook::new(config, Selection::default()).is_ok())
}

impl List {
    /// The narrowest form of the rule that stays within the config's bounds, given what comes `before` and `after` it.
    fn fitted(
        &self,
        baseline: &Baseline,
        deny: bool,
        (before, after): (&str, &str),
        warnings: &mut Vec<String>,
    ) -> Result<String, &'static str> {
        let known = || self.kinds.iter().map(|&kind| baseline.known(kind));
        if known().any(|known| known.overflowed()) {
            return Err("the baseline has overflowed, and lacks some of those acts");
        }
        let learned = known().flat_map(|known| known.patterns());
        let narrowing = |paths: Paths, most: usize| {
            [most, most / 4, 1].map(|most| paths.clone().within(most).written()).into()
        };
        let forms: Vec<Vec<String>> = match self.act {
            Act::Exec => narrowing(learned.collect(), MAX_PROGRAMS),
            Act::Open => {
                narrowing(learned.collect::<Paths>().with_whole(&SYSTEM).with_trees(), MAX_FOLDERS)
            }
            Act::Write => {
                let paths: Paths = learned.chain(SINKS).collect();
                narrowing(paths.with_trees(), MAX_FOLDERS)
            }
            Act::Delete => narrowing(learned.collect::<Paths>().with_trees(), MAX_FOLDERS),
            Act::Resolve => {
                vec![self.sound(learned, warnings).into_iter().map(Into::into).collect()]
            }
            _ => vec![with_port_ranges(&self.sound(learned, warnings))],
        };
        let mut rules = forms.iter().map(|allowed| self.rule(allowed, deny));
        rules
            .find(|rule| fits(&format!("{before}{rule}{after}")))
            .ok_or("the work's acts are too many and varied for one")
    }

    /// Those of the `learned` hosts that a rule can name, and that do not stand for a whole top-level domain.
    fn sound<'a>(
        &self,
        learned: impl Iterator<Item = &'a str>,
        warnings: &mut Vec<String>,
    ) -> Vec<&'a str> {
        let (sound, unsound): (Vec<_>, Vec<_>) = learned.partition(|&pattern| {
            let is_plain = pattern
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b"-_.*:[]".contains(&byte));
            let is_wide = pattern.starts_with('*') && pattern.matches('.').count() < 2;
            is_plain && !is_wide && parse(&self.rule(&[pattern.into()], false)).is_ok()
        });
        if !unsound.is_empty() {
            warnings.push(format!(
                "the {} rule leaves out malformed names: {}",
                self.act,
                some_of(&unsound)
            ));
        }
        sound
    }

    fn rule(&self, allowed: &[String], deny: bool) -> String {
        let Self { name, act, about, .. } = self;
        let lines: String =
            allowed.iter().map(|pattern| format!("    {},\n", quoted(pattern))).collect();
        let except = if lines.is_empty() {
            "# The work did none of this.".into()
        } else {
            format!("except = [\n{lines}]")
        };
        let mode = if *act == Act::Open {
            "reads_only = true\ndeny = false".into()
        } else {
            format!("deny = {deny}")
        };
        format!(
            "\n# {about}\n[[profile.rule]]\nname = \"{name}\"\n{act} = [\"*\"]\n{except}\nlevel = \"warning\"\n{mode}\n"
        )
    }
}

/// The `HOST:PORT` patterns, with one for a host that was used at any port, or at many.
fn with_port_ranges(endpoints: &[&str]) -> Vec<String> {
    let mut hosts = BTreeMap::<&str, Vec<Option<u16>>>::new();
    for (host, port) in endpoints.iter().filter_map(|endpoint| endpoint.rsplit_once(':')) {
        hosts.entry(host).or_default().push(port.parse().ok());
    }
    let mut patterns = Vec::new();
    for (host, mut ports) in hosts {
        ports.sort_unstable();
        match ports[..] {
            [None, ..] => patterns.push(format!("{host}:*")),
            [Some(first), .., Some(last)] if ports.len() > MAX_PORTS => {
                patterns.push(format!("{host}:{first}-{last}"))
            }
            _ => patterns.extend(ports.iter().flatten().map(|port| format!("{host}:{port}"))),
        }
    }
    patterns
}
