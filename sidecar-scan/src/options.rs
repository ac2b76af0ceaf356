//! What is looked for.

/// A kind of personal data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Personal {
    /// Payment card numbers that pass the Luhn check.
    Card,
    /// IBANs that pass their checksum.
    Iban,
    /// E-mail addresses.
    Email,
    /// Phone numbers.
    Phone,
}

/// What to look for, besides the values that a scanner is told of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// The keys of common providers and registries, and private keys.
    pub keys: bool,
    /// Personal data.
    pub personal: Vec<Personal>,
    /// The user's own kinds: a name, and a regular expression.
    pub patterns: Vec<(String, String)>,
    /// Stack traces.
    pub stack_traces: bool,
    /// Private, loopback and link-local addresses, and internal host names.
    pub internal_addresses: bool,
}
