//! Finds exact values.

use std::fmt;
use std::sync::Arc;

use crate::escapes::Unescaped;
use crate::grams::{GRAM, Grams};
use crate::hits::{Hits, Partial};

/// A stream holds a value's start back from this many bytes on.
const HOLD_FROM: usize = 4;

/// An exact value to find. One of under three bytes is ignored.
#[derive(Clone, PartialEq, Eq)]
pub struct Known {
    /// What a match is counted as.
    pub kind: String,
    /// The value.
    pub value: Vec<u8>,
}

impl fmt::Debug for Known {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Known").field("kind", &self.kind).finish_non_exhaustive()
    }
}

pub struct KnownValues {
    spellings: Vec<(Vec<u8>, Arc<str>)>,
    grams: Grams<usize>,
}

impl KnownValues {
    /// None if there is nothing to find.
    pub fn new(known: &[Known]) -> Option<Self> {
        let mut spellings = Vec::new();
        for Known { kind, value } in known {
            // A value that holds `\` or `%` loses them with the escapes of the text around it.
            let mut forms = vec![value.clone(), Unescaped::new(value).text.into_owned()];
            let as_in_forms = |byte: &u8| if *byte == b' ' { b'+' } else { *byte };
            forms.push(forms[1].iter().map(as_in_forms).collect());
            if value.contains(&b'%') {
                let encoded: String = value.iter().map(|byte| format!("%{byte:02x}")).collect();
                forms.push(Unescaped::new(encoded.as_bytes()).text.into_owned());
            }
            forms.sort();
            forms.dedup();
            forms.retain(|form| form.len() >= GRAM.max(value.len() / 3));
            let kind: Arc<str> = kind.as_str().into();
            spellings.extend(forms.into_iter().map(|form| (form, kind.clone())));
        }
        let grams = Grams::new(spellings.iter().map(|(value, _)| &value[..]).zip(0..));
        (!spellings.is_empty()).then_some(Self { spellings, grams })
    }

    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.spellings.iter().flat_map(|(value, _)| value.iter().copied())
    }

    pub fn search(&self, text: &[u8], hits: &mut Hits) {
        self.grams.each(text, |start, index| {
            let ((value, kind), rest) = (&self.spellings[index], &text[start..]);
            if rest.starts_with(value) {
                hits.add(start..start + value.len(), kind);
            } else if value.starts_with(rest) {
                let hold = (rest.len() >= HOLD_FROM).then_some(start);
                hits.partials.push(Partial { start, hold });
            }
        });
    }
}
