//! Evaluates a DNS query by the name that the program asked for, before its resolver library added search domains.

use crate::automaton::GlobSet;
use crate::bounded::{at, repeat};
use crate::matcher::{MAX_STEMS, MatchContext, Matcher};
use crate::net::Address;
use crate::slot::{MAX_SEARCH_DOMAINS, SEARCH_TEXT};
use crate::{HASH_START, hash_step, header};

/// The offset in the context's data at which candidate names are built, past the end of any name.
const SPELLING_START: u32 = 1024;

/// The hash under which the probes know a search domain. It runs backwards, as a name is searched from its end.
pub fn search_domain_hash(domain: &str) -> u64 {
    domain.bytes().rev().fold(HASH_START, hash_step)
}

impl Matcher<'_> {
    /// Finds the stems of the context's name: the name without each search domain that ends it, and without service
    /// labels, as in `_https._tcp.example.com`.
    #[inline(never)]
    fn find_stems(&self) {
        let Self { context, slot, .. } = *self;
        context.stems.iter().for_each(|end| end.set(0));
        context.state.set(0);
        context.hash.set(HASH_START);
        repeat(header!(context, text).get().into(), move |back| {
            let position = u32::from(header!(context, text).get()).wrapping_sub(back + 1);
            let byte = context.data.at(position).get();
            if byte == b'.' {
                context.position.set(position);
                repeat(MAX_SEARCH_DOMAINS as u32, move |number| {
                    let is_it = at(&slot.config.search, number).get() == context.hash.get();
                    if is_it {
                        at(&context.stems, context.state.add(1)).set(context.position.get());
                    }
                    !is_it
                });
            }
            context.hash.update(|hash| hash_step(hash, byte));
            true
        });
        context.stem_start.set(0);
        context.state.set(0);
        repeat(header!(context, text).get().into(), move |position| {
            if context.data.at(context.stem_start.get()).get() != b'_' {
                return false;
            }
            if context.data.at(position).get() == b'.' {
                context.stem_start.set(position + 1);
                context.state.add(1);
            }
            context.state.get() < 2
        });
    }

    /// The groups of `globs` that match the context's name, or a stem of it.
    #[inline(always)]
    pub fn run_on_stems(&self, globs: &GlobSet) -> u64 {
        let context = self.context;
        if globs.count == 0 {
            return 0;
        }
        self.find_stems();
        context.kinds.set(self.run(
            globs,
            context.stem_start.get(),
            header!(context, text).get().into(),
        ));
        for number in 0..MAX_STEMS {
            let end = context.stems[number].get();
            if end <= context.stem_start.get() {
                break;
            }
            let groups = self.run(globs, context.stem_start.get(), end);
            context.kinds.update(|so_far| so_far | groups);
        }
        context.kinds.get()
    }

    /// The `resolve` rules that match the context's name. An exception also covers its search-domain variants.
    #[inline(always)]
    pub fn lookup_rules(&self) -> u64 {
        let Self { policy, context, .. } = *self;
        context.rules.set(self.run(&policy.lookups, 0, header!(context, text).get().into()));
        if context.rules.get() != 0 {
            let excepted = self.run_on_stems(&policy.allowed_lookups);
            context.rules.update(|rules| rules & !excepted);
        }
        // A refusal ends the resolver's search, so the domains tried before the allowed one must be let through.
        context.search_position.set(0);
        for _ in 0..MAX_SEARCH_DOMAINS {
            if context.rules.get() == 0
                || policy.allowed_lookups.count == 0
                || !self.spell_in_next_domain()
            {
                break;
            }
            let excepted =
                self.run(&policy.allowed_lookups, SPELLING_START, context.position.get());
            context.rules.update(|rules| rules & !excepted);
        }
        context.rules.get()
    }

    /// Builds the shortest stem plus the next search domain, and notes where it ends. False if either is missing.
    #[inline(never)]
    fn spell_in_next_domain(&self) -> bool {
        let Self { context, slot, .. } = *self;
        let stem = context
            .stems
            .iter()
            .fold(0, |shortest, end| if end.get() == 0 { shortest } else { end.get() });
        context.position.set(SPELLING_START + stem);
        repeat(stem, move |position| {
            context.data.at(SPELLING_START + position).set(context.data.at(position).get());
            true
        });
        context.state.set(0);
        repeat((SEARCH_TEXT as u32).saturating_sub(context.search_position.get()), move |length| {
            let byte = at(&slot.config.search_text, context.search_position.add(1)).get();
            if byte == 0 {
                context.state.set(length);
            } else {
                context.data.at(context.position.add(1)).set(byte);
            }
            byte != 0
        });
        stem != 0 && context.state.get() != 0
    }
}

impl MatchContext {
    /// Whether the context's name is exactly an address's reverse DNS name. [`Self::reversed`] then gives the address.
    #[inline(never)]
    pub fn is_reverse_name(&self) -> bool {
        let context = self;
        let length = u32::from(header!(context, text).get());
        let ending = |back: u32| {
            let byte = |n: u32| {
                u64::from(context.data.at(length.wrapping_sub(back).wrapping_add(n)).get())
            };
            (0..8).fold(0, |word, n| word | (byte(n) << (8 * n)))
        };
        // `hash` and `name_hash` gather the address's low and high half, and `state` the label being read.
        context.hash.set(0);
        context.name_hash.set(0);
        context.state.set(0);
        context.position.set(0);
        context.start.set(0);
        if length == 72 && ending(8) == u64::from_le_bytes(*b"ip6.arpa") {
            repeat(32, move |nibble| {
                let digit = match context.data.at(2 * nibble).get() {
                    digit @ b'0'..=b'9' => digit - b'0',
                    digit @ b'a'..=b'f' => digit - b'a' + 10,
                    _ => return false,
                };
                let half = if nibble < 16 { &context.hash } else { &context.name_hash };
                half.update(|bits| bits | u64::from(digit).wrapping_shl(4 * nibble));
                context.position.add((context.data.at(2 * nibble + 1).get() == b'.').into());
                true
            });
            return context.position.get() == 32;
        }
        if length < 20
            || ending(12) != u64::from_le_bytes(*b"in-addr.")
            || ending(8) != u64::from_le_bytes(*b"ddr.arpa")
        {
            return false;
        }
        context.hash.set(0xffff << 32);
        repeat(length - 12, move |position| {
            let (byte, value) = (context.data.at(position).get(), context.state.get());
            let digits = position.wrapping_sub(context.start.get());
            if byte == b'.' && digits != 0 && value < 256 {
                let octet = context.position.add(1);
                context.hash.update(|bits| bits | u64::from(value).wrapping_shl(8 * octet));
                context.state.set(0);
                context.start.set(position + 1);
                return true;
            }
            context.state.set(value.wrapping_mul(10).wrapping_add(byte.wrapping_sub(b'0').into()));
            // Leading zeros could carry data.
            byte.is_ascii_digit() && digits < 3 && (digits == 0 || value != 0)
        });
        context.position.get() == 4 && context.start.get() == length - 12
    }

    /// The address that [`Self::is_reverse_name`] has just read.
    #[inline(always)]
    pub fn reversed(&self) -> Address {
        Address(self.name_hash.get().swap_bytes(), self.hash.get().swap_bytes())
    }
}
