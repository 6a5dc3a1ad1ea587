//! Finds the usage in a sequence of JSON objects, which may arrive in pieces of any size.
//!
//! One object can be many megabytes, and serde cannot pause between pieces. So this reads a byte at
//! a time, and keeps only the path to where it is.

use super::counts::{Counts, Reading, estimate};

/// No count is deeper than this.
const MAX_DEPTH: usize = 6;
/// No key or number of interest is this long, so a longer one is cut.
const MAX_WORD: usize = 48;
/// The keys whose strings the model wrote.
const OUTPUT_KEYS: [&str; 15] = [
    "arguments",
    "completion",
    "content",
    "delta",
    "encrypted_content",
    "generation",
    "input",
    "outputText",
    "partial_json",
    "reasoning",
    "reasoning_content",
    "refusal",
    "response",
    "text",
    "thinking",
];

/// Reads JSON objects, and ignores whatever is between them.
#[derive(Default)]
pub(super) struct Scanner {
    pub counts: Counts,
    unreported_output: u64,
    has_seen_object: bool,
    object: Position,
}

/// Where the scanner is within one object.
#[derive(Default)]
struct Position {
    depth: usize,
    /// The keys of the enclosing values, each followed by `/`. An item of a list has the key `*`.
    path: String,
    /// For each enclosing value, the length that `path` had outside it, and whether it is a list.
    levels: Vec<(usize, bool)>,
    key: String,
    /// The start of the last string, or the number that is being read.
    word: String,
    is_after_colon: bool,
    is_in_number: bool,
    string: Option<OpenString>,
    has_output_count: bool,
}

struct OpenString {
    is_escaped: bool,
    is_output: bool,
    length: u64,
}

impl Scanner {
    pub fn push(&mut self, data: &[u8]) {
        for &byte in data {
            if self.object.string.is_some() {
                self.read_in_string(byte);
            } else if self.object.depth > 0 {
                self.read_in_object(byte);
            } else if byte == b'{' {
                self.has_seen_object = true;
                self.object.depth = 1;
            }
        }
    }

    /// Ends the present object, even if it is broken, so that the next one is read from its start.
    pub fn end_object(&mut self) {
        self.unreported_output = if self.object.has_output_count {
            0
        } else {
            self.reading().unreported_output
        };
        self.object = Position::default();
    }

    /// Counts bytes that cannot be read as if they were all output.
    pub fn skip(&mut self, bytes: u64) {
        self.unreported_output += estimate(bytes);
    }

    /// Returns what has been read, except for the number of bytes.
    pub fn reading(&self) -> Reading {
        let string = self.object.string.as_ref();
        let unfinished = string.filter(|string| string.is_output);
        let unfinished = unfinished.map_or(0, |string| estimate(string.length));
        Reading {
            reported: self.counts.tokens(),
            unreported_output: self.unreported_output + unfinished,
            bytes: 0,
            is_json: self.has_seen_object,
        }
    }

    fn read_in_string(&mut self, byte: u8) {
        let object = &mut self.object;
        let Some(string) = &mut object.string else {
            return;
        };
        if byte == b'"' && !string.is_escaped {
            if string.is_output {
                self.unreported_output += estimate(string.length);
            }
            object.string = None;
            return;
        }
        string.is_escaped = byte == b'\\' && !string.is_escaped;
        string.length += 1;
        // A key with a slash in it must not pass for a path.
        object.add_to_word(if byte == b'/' { b'?' } else { byte });
    }

    fn read_in_object(&mut self, byte: u8) {
        let object = &mut self.object;
        if object.is_in_number {
            if matches!(byte, b'0'..=b'9' | b'.' | b'e' | b'E' | b'+' | b'-') {
                return object.add_to_word(byte);
            }
            object.is_in_number = false;
            if object.depth <= MAX_DEPTH
                && let Ok(number) = object.word.parse::<f64>()
            {
                object.has_output_count |= self.counts.note(&object.place(), number as u64);
            }
        }
        if byte.is_ascii_whitespace() {
            return;
        }
        let is_value = std::mem::replace(&mut object.is_after_colon, byte == b':');
        match byte {
            b':' => std::mem::swap(&mut object.key, &mut object.word),
            b'"' => {
                object.word.clear();
                object.string = Some(OpenString {
                    is_escaped: false,
                    is_output: is_value && OUTPUT_KEYS.contains(&object.key.as_str()),
                    length: 0,
                });
            }
            b'0'..=b'9' if is_value => {
                object.word.clear();
                object.add_to_word(byte);
                object.is_in_number = true;
            }
            b'{' => object.enter(false),
            b'[' => {
                self.counts.start_list(&object.place());
                object.enter(true);
            }
            b'}' | b']' if object.depth == 1 => self.end_object(),
            b'}' | b']' => object.leave(),
            _ => {}
        }
    }
}

impl Position {
    fn add_to_word(&mut self, byte: u8) {
        if self.word.len() < MAX_WORD {
            self.word.push(byte.into());
        }
    }

    /// Returns the path of the value that is being read.
    fn place(&self) -> String {
        let is_in_list = self.levels.last().is_some_and(|&(_, is_list)| is_list);
        let key = if is_in_list { "*" } else { &self.key };
        [&self.path, key].concat()
    }

    fn enter(&mut self, is_list: bool) {
        self.depth += 1;
        if self.depth <= MAX_DEPTH {
            let inside = self.place() + "/";
            self.levels.push((self.path.len(), is_list));
            self.path = inside;
        }
    }

    fn leave(&mut self) {
        if self.depth <= MAX_DEPTH
            && let Some((outside, _)) = self.levels.pop()
        {
            self.path.truncate(outside);
        }
        self.depth -= 1;
    }
}
