//! Options, compiled.

use std::fmt;

use crate::options::Options;
use crate::patterns::{Pattern, internals, personal};

const MAX_USER_PATTERNS: usize = 64;

/// What a profile looks for. Its sandboxes' scanners share it.
pub struct Rules {
    pub(crate) keys: bool,
    pub(crate) built_in: Vec<Pattern>,
    pub(crate) of_user: Vec<Pattern>,
}

impl Rules {
    /// Compiles `options`. The error names a pattern that is malformed, matches the empty text or is too large.
    ///
    /// There can be 64 patterns, and a match of one has at most 512 bytes.
    pub fn new(options: &Options) -> Result<Self, String> {
        if options.patterns.len() > MAX_USER_PATTERNS {
            return Err(format!("there can be at most {MAX_USER_PATTERNS} patterns"));
        }
        let of_user = options.patterns.iter().map(|(name, text)| Pattern::of_user(name, text));
        let of_user = of_user.collect::<Result<_, _>>()?;
        let mut built_in: Vec<_> =
            options.personal.iter().copied().map(personal::pattern).collect();
        if options.stack_traces {
            built_in.extend(internals::stack_traces());
        }
        if options.internal_addresses {
            built_in.extend(internals::addresses());
        }
        Ok(Self { keys: options.keys, built_in, of_user })
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.keys && self.built_in.is_empty() && self.of_user.is_empty()
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Rules").field("keys", &self.keys).finish_non_exhaustive()
    }
}
