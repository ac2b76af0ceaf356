//! Reads a glob into tokens.

/// A set of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bytes([u128; 2]);

impl Bytes {
    pub const ALL: Self = Self([u128::MAX; 2]);
    pub const NOT_SLASH: Self = Self([!(1 << b'/'), u128::MAX]);

    pub fn of(bytes: impl IntoIterator<Item = u8>) -> Self {
        let mut set = [0; 2];
        for byte in bytes {
            set[usize::from(byte / 128)] |= 1 << (byte % 128);
        }
        Self(set)
    }

    pub fn contains(self, byte: u8) -> bool {
        self.0[usize::from(byte / 128)] >> (byte % 128) & 1 == 1
    }
}

/// A piece of a glob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Token {
    /// One byte of the set.
    One(Bytes),
    /// Any number of bytes of the set.
    Many(Bytes),
    /// Nothing, or anything that ends in a slash.
    Folders,
}

pub type Tokens = Vec<Token>;

pub const SLASH: Token = Token::One(Bytes([1 << b'/', 0]));

fn literal(byte: u8) -> Token {
    Token::One(Bytes::of([byte]))
}

/// Reads a domain pattern, in which `*` crosses dots.
pub fn name(pattern: &str) -> Tokens {
    pattern
        .bytes()
        .map(|byte| if byte == b'*' { Token::Many(Bytes::ALL) } else { literal(byte) })
        .collect()
}

/// Reads a pattern for a process's arguments, in which a space also matches the NUL that ends an argument.
pub fn arguments(pattern: &str) -> Tokens {
    let gap = Token::One(Bytes::of([b' ', 0]));
    name(pattern)
        .into_iter()
        .map(|token| if token == literal(b' ') { gap } else { token })
        .collect()
}

/// Reads a command pattern that the config has checked, in which wildcards match any byte.
pub fn command(pattern: &str) -> Tokens {
    let mut tokens = Vec::new();
    let mut rest = pattern.as_bytes();
    loop {
        let token;
        (token, rest) = match rest {
            [] => return tokens,
            [b'*', rest @ ..] => (Token::Many(Bytes::ALL), rest),
            [b'?', rest @ ..] => (Token::One(Bytes::ALL), rest),
            [b'[', rest @ ..] => class(rest, Bytes::ALL),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (literal(*byte), rest),
        };
        if matches!(token, Token::One(_)) || tokens.last() != Some(&token) {
            tokens.push(token);
        }
    }
}

/// Reads a path pattern that the config has checked.
pub fn path(pattern: &str) -> Tokens {
    let mut tokens = Vec::new();
    let mut rest = pattern.as_bytes();
    loop {
        let starts_name = tokens.last().is_none_or(|&last| last == SLASH || last == Token::Folders);
        let token;
        (token, rest) = match rest {
            [] => return tokens,
            [b'*', b'*'] if starts_name => (Token::Many(Bytes::ALL), &[][..]),
            [b'*', b'*', b'/', rest @ ..] if starts_name => (Token::Folders, rest),
            [b'*', rest @ ..] => (Token::Many(Bytes::NOT_SLASH), rest),
            [b'?', rest @ ..] => (Token::One(Bytes::NOT_SLASH), rest),
            [b'[', rest @ ..] => class(rest, Bytes::NOT_SLASH),
            [b'\\', byte, rest @ ..] | [byte, rest @ ..] => (literal(*byte), rest),
        };
        if matches!(token, Token::One(_)) || tokens.last() != Some(&token) {
            tokens.push(token);
        }
    }
}

fn class(text: &[u8], within: Bytes) -> (Token, &[u8]) {
    let (negated, text) = match text {
        [b'!' | b'^', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    // A `]` that comes first is a member of the class.
    let end =
        text.iter().skip(1).position(|&byte| byte == b']').map_or(text.len(), |found| found + 1);
    let (mut members, mut inside) = (Vec::new(), &text[..end]);
    while let [first, after @ ..] = inside {
        let (last, after) =
            if let [b'-', last, after @ ..] = after { (last, after) } else { (first, after) };
        members.extend(*first..=*last);
        inside = after;
    }
    let set = Bytes::of(
        (0..=u8::MAX).filter(|&byte| within.contains(byte) && members.contains(&byte) != negated),
    );
    (Token::One(set), text.get(end + 1..).unwrap_or_default())
}

/// The folder part of `glob`, with its last slash. Renaming one of those folders changes what the glob matches.
pub fn through_last_slash(glob: &[Token]) -> &[Token] {
    &glob[..glob.iter().rposition(|&token| token == SLASH).map_or(0, |last| last + 1)]
}

/// All that lies below `folder`, whose name is no glob.
pub fn inside(folder: &str) -> Tokens {
    let name = folder.trim_end_matches('/').bytes().map(literal);
    name.chain([SLASH, Token::Many(Bytes::ALL)]).collect()
}

/// Whether `glob` matches every path.
pub fn matches_everything(glob: &[Token]) -> bool {
    glob.iter().all(|&token| !matches!(token, Token::One(_)) || token == SLASH)
}
