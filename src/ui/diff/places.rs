//! Converts between the lines of a diff and the numbered lines of its two files.

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};
use similar::ChangeTag;

use super::{Block, FileDiff};

/// A line of a file. A removed line has its number in the old file, and any other in the new.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileLine {
    pub number: usize,
    pub is_removed: bool,
}

impl FileDiff {
    /// The file's line that the diff shows at `index`, or `None` for a remark.
    pub fn file_line_at(&self, index: usize) -> Option<FileLine> {
        let count = self.blocks.partition_point(|(first, _)| *first <= index);
        let mut offset = index - self.blocks[..count].last()?.0;
        for (_, block) in self.blocks[..count].iter().rev() {
            let Block::Code { tag, number, .. } = block else {
                return None;
            };
            if let Some(number) = number {
                return Some(FileLine {
                    number: number + offset,
                    is_removed: *tag == ChangeTag::Delete,
                });
            }
            // A long line has its number on its first piece.
            offset = 0;
        }
        None
    }

    /// The index at which the diff shows `line`, if it does.
    pub fn index_of(&self, line: FileLine) -> Option<usize> {
        let starts = self.blocks.iter().skip(1).map(|(first, _)| *first);
        let mut blocks = self.blocks.iter().zip(starts.chain([self.line_count]));
        blocks.find_map(|((first, block), end)| match block {
            Block::Code { tag, number, .. } if (*tag == ChangeTag::Delete) == line.is_removed => {
                let offset = line.number.checked_sub((*number)?)?;
                (offset < end - first).then(|| first + offset)
            }
            _ => None,
        })
    }

    /// The lines of the old or of the new file, without their endings.
    pub fn file_lines(&self, of_old_file: bool) -> impl Iterator<Item = &[u8]> {
        self.texts[usize::from(!of_old_file)].lines()
    }
}
