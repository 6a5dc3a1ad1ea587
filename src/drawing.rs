//! Decides what a program in the sandbox may send to a terminal.
//!
//! The program may draw: text, colours, cursor moves and screen modes pass. It may not reach beyond
//! the screen. So FTL drops the sequences that set the clipboard, title or palette, that move the
//! window, that print, or that make the terminal reply with anything but its size and kind.

use std::io::Write;

use anstyle_parse::{Params, Parser, Perform};

/// The final bytes of the control sequences that only draw, or that ask for the cursor's position
/// or the terminal's kind.
const DRAWING_COMMANDS: &[u8] = b"@ABCDEFGHIJKLMPSTXZ`abcdefghlmnqrsu";
/// The private modes that a program may set: cursor keys, wrapping, the cursor, the alternate
/// screen, mouse and focus reports in their escaped forms, bracketed paste and synchronised output.
const ALLOWED_MODES: [u16; 15] = [
    1, 7, 12, 25, 47, 1000, 1002, 1003, 1004, 1006, 1047, 1048, 1049, 2004, 2026,
];
const INSERT_MODE: u16 = 4;
/// The sequences that insert, delete, scroll or repeat as often as their number says, and the
/// highest number that passes. A huge one keeps a terminal busy for seconds.
const REPEATING_COMMANDS: &[u8] = b"@LMPSTXb";
const MAX_REPEATS: u16 = 500;
/// A sequence that is longer is abandoned, since the parser keeps all of it in memory.
const MAX_SEQUENCE_BYTES: usize = 1 << 20;

/// Filters one program's output, which may be cut anywhere.
#[derive(Default)]
pub struct DrawingFilter {
    parser: Parser,
    /// How many bytes have come since any last passed.
    dropped: usize,
}

impl DrawingFilter {
    pub fn allowed(&mut self, output: &[u8]) -> Vec<u8> {
        let mut filter = OutputFilter::default();
        for &byte in output {
            self.parser.advance(&mut filter, byte);
        }
        self.dropped = if filter.allowed.is_empty() {
            self.dropped + output.len()
        } else {
            0
        };
        if self.dropped > MAX_SEQUENCE_BYTES {
            *self = Self::default();
        }
        filter.allowed
    }
}

/// Collects the output that is allowed. Each sequence is written out again from its parsed form, so
/// that the terminal cannot read it differently from FTL.
#[derive(Default)]
struct OutputFilter {
    allowed: Vec<u8>,
}

impl Perform for OutputFilter {
    fn print(&mut self, character: char) {
        if !character.is_control() {
            let _ = write!(self.allowed, "{character}");
        }
    }

    fn execute(&mut self, byte: u8) {
        // These are the bell, backspace, tabs, line breaks and the character set shifts.
        if (0x07..=0x0f).contains(&byte) {
            self.allowed.push(byte);
        }
    }

    fn csi_dispatch(
        &mut self,
        numbers: &Params,
        intermediates: &[u8],
        is_truncated: bool,
        final_byte: u8,
    ) {
        // Only the `q` sequence that sets the cursor's shape passes. Another one asks for the
        // terminal's name.
        if is_truncated
            || !DRAWING_COMMANDS.contains(&final_byte)
            || (final_byte == b'q' && intermediates != b" ")
        {
            return;
        }
        let is_allowed_mode = |number: &[u16]| match intermediates {
            b"?" => ALLOWED_MODES.iter().any(|mode| number == [*mode]),
            _ => intermediates.is_empty() && number == [INSERT_MODE],
        };
        if matches!(final_byte, b'h' | b'l') && !numbers.iter().all(is_allowed_mode) {
            return;
        }
        let (before, after): (Vec<u8>, Vec<u8>) =
            intermediates.iter().partition(|&&mark| mark >= b'<');
        let most = if REPEATING_COMMANDS.contains(&final_byte) {
            MAX_REPEATS
        } else {
            u16::MAX
        };
        let group = |parts: &[u16]| {
            parts
                .iter()
                .map(|&number| number.min(most).to_string())
                .collect::<Vec<_>>()
                .join(":")
        };
        let numbers = numbers.iter().map(group).collect::<Vec<_>>().join(";");
        // The parser gives a lone missing number as 0, and some sequences take none.
        let numbers = if numbers == "0" { "" } else { &numbers };
        self.allowed.extend(
            [
                b"\x1b[",
                &before[..],
                numbers.as_bytes(),
                &after,
                &[final_byte],
            ]
            .concat(),
        );
    }

    fn esc_dispatch(&mut self, intermediates: &[u8], _: bool, final_byte: u8) {
        if matches!(
            (intermediates, final_byte),
            (b"", b'7' | b'8' | b'=' | b'>' | b'D' | b'E' | b'M') | (b"(" | b")", b'0' | b'B')
        ) {
            self.allowed
                .extend([b"\x1b", intermediates, &[final_byte]].concat());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filtered(output: &str) -> String {
        String::from_utf8(DrawingFilter::default().allowed(output.as_bytes())).unwrap()
    }

    #[test]
    fn drawing_passes() {
        let drawing = "\x1b[?1049h\x1b[2;5H\x1b[38:5:9mé\x1b[m\x1b[K\x1b(B\x1b[2 q\r\n";
        assert_eq!(filtered(drawing), drawing);
    }

    #[test]
    fn a_huge_count_and_an_endless_sequence_are_cut_short() {
        assert_eq!(
            filtered("\x1b[65535@\x1b[9999;9999H"),
            "\x1b[500@\x1b[9999;9999H"
        );
        let mut filter = DrawingFilter::default();
        filter.allowed(b"\x1b]0;");
        assert!(filter.allowed(&[b'x'; MAX_SEQUENCE_BYTES]).is_empty());
        assert_eq!(filter.allowed(b"text"), b"text");
    }

    #[test]
    fn what_reaches_beyond_the_screen_is_dropped() {
        let clipboard = "\x1b]52;c;aGk=\x07";
        for sequence in [
            clipboard,
            "\x1b]0;title\x1b\\",
            "\x1bP$qm\x1b\\",
            "\x1b[21t",
            "\x1b[5i",
            "\x1b[?9h",
            "\x1b[?25;2l",
            "\x1b[2h",
            "\x1b[>q",
            "\x05",
            "\u{9d}",
        ] {
            assert_eq!(filtered(&format!("a{sequence}b")), "ab", "{sequence:?}");
        }
    }
}
