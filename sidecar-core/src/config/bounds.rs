//! Size limits on a config. A config that exceeds any of them is rejected.

/// Bytes in the file.
pub const FILE_BYTES: usize = 1 << 20;
/// Profiles in the file.
pub const PROFILES: usize = 32;
/// Rules in a profile, the default rules among them.
pub const RULES: usize = 64;
/// Patterns in a rule, once braces are expanded.
pub const RULE_PATTERNS: usize = 1024;
/// Bytes in a pattern.
pub const PATTERN_BYTES: usize = 1024;
/// Bytes in all of the file's patterns, once braces are expanded.
pub const EXPANDED_BYTES: usize = 4 << 20;
/// Address and port patterns in a profile. Domains do not count.
pub const ADDRESS_PATTERNS: usize = 256;
/// Values under one key of `match`, and under `public_variables`.
pub const MATCH_VALUES: usize = 256;
/// Folders in a profile's `work`.
pub const WORK_FOLDERS: usize = 16;
/// Bytes in the name of a profile or a rule.
pub const NAME_BYTES: usize = 64;
/// Bytes in a rule's `expected`.
pub const PHRASE_BYTES: usize = 256;
/// The highest `max_sandboxes`.
pub const SANDBOXES: usize = 16384;
/// Built-in profiles that are named after a label's value.
pub const LABEL_PROFILES: usize = 24;
/// Engines in the file.
pub const ENGINES: usize = 64;
/// Sinks in the file.
pub const SINKS: usize = 16;
/// Labels of a sink.
pub const SINK_LABELS: usize = 16;
/// Secrets that the gateway holds for a profile.
pub const SECRETS: usize = 64;
/// Bytes in a secret's placeholder.
pub const PLACEHOLDER_BYTES: std::ops::RangeInclusive<usize> = 8..=256;
/// Rates of requests in a profile.
pub const RATES: usize = 64;
/// The user's own patterns that a profile's requests are scanned for.
pub const SCAN_PATTERNS: usize = 64;
/// Models with a price in a profile.
pub const PRICES: usize = 256;
/// The highest price of a million tokens.
pub const PRICE: f64 = 1e12;
/// Globs in a snapshot's `exclude`.
pub const EXCLUSIONS: usize = 256;
/// The highest `max_files` of a snapshot.
pub const SNAPSHOT_FILES: u64 = 100_000_000;
