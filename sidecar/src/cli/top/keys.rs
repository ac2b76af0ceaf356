//! Turns a terminal's bytes into keys.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Escape,
    /// Any other byte, control characters included.
    Byte(u8),
}

const ESCAPE: u8 = 0x1b;
const END_OF_PASTE: &[u8] = b"\x1b[201~";

/// The keys in one read. Unknown sequences are dropped whole, and so is pasted text, which could hold a "y".
pub fn parse(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    while let Some((&first, rest)) = bytes.split_first() {
        bytes = rest;
        keys.extend(match (first, rest) {
            (ESCAPE, [b'[' | b'O', rest @ ..]) => {
                let last = rest.iter().position(|byte| (b'@'..=b'~').contains(byte));
                let (sequence, rest) = rest.split_at(last.map_or(rest.len(), |last| last + 1));
                bytes = match (sequence, memchr::memmem::find(rest, END_OF_PASTE)) {
                    (b"200~", end) => &rest[end.unwrap_or(rest.len())..],
                    _ => rest,
                };
                named(sequence)
            }
            (ESCAPE, _) => Some(Key::Escape),
            (b'\r' | b'\n', _) => Some(Key::Enter),
            (byte, _) => Some(Key::Byte(byte)),
        });
    }
    keys
}

fn named(sequence: &[u8]) -> Option<Key> {
    Some(match sequence {
        b"A" => Key::Up,
        b"B" => Key::Down,
        b"C" => Key::Right,
        b"D" => Key::Left,
        b"5~" => Key::PageUp,
        b"6~" => Key::PageDown,
        b"H" | b"1~" | b"7~" => Key::Home,
        b"F" | b"4~" | b"8~" => Key::End,
        _ => return None,
    })
}
