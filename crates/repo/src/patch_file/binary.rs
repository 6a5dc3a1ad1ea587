//! Measures a binary patch before git2 unpacks it, which git2 does without any bound.

use std::io::{self, Read};

use bstr::ByteSlice;
use flate2::read::ZlibDecoder;

pub const BINARY_LINE: &[u8] = b"GIT binary patch";
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

/// Returns how many bytes both directions of a binary patch take once unpacked, or None if the data
/// is damaged. Counting stops once it is past `limit`.
pub fn unpacked_size(body: &[u8], limit: u64) -> Option<u64> {
    let mut lines = body.split_str("\n").skip(1);
    let mut total = 0_u64;
    for _direction in 0..2 {
        let is_delta = lines.next()?.starts_with(b"delta ");
        let mut packed = Vec::new();
        for line in lines.by_ref().take_while(|line| !line.is_empty()) {
            packed.extend(decode_line(line)?);
        }
        let mut decoder = ZlibDecoder::new(&packed[..]);
        let mut data = (&mut decoder).take(limit + 1);
        let mut start = Vec::new();
        let mut size = (&mut data).take(20).read_to_end(&mut start).ok()? as u64;
        size += io::copy(&mut data, &mut io::sink()).ok()?;
        if size <= limit && decoder.total_in() != packed.len() as u64 {
            return None;
        }
        let result = if is_delta { delta_result(&start)? } else { 0 };
        total = total.saturating_add(size).saturating_add(result);
    }
    Some(total)
}

/// Decodes one line of git's base85: a letter for the length, then five digits for each four bytes.
fn decode_line(line: &[u8]) -> Option<Vec<u8>> {
    let (letter, digits) = line.split_first()?;
    let length = BASE85[10..62].find_byte(*letter)? + 1;
    let mut bytes = Vec::new();
    for group in digits.chunks_exact(5) {
        let add = |sum: u32, &digit| {
            sum.checked_mul(85)?
                .checked_add(BASE85.find_byte(digit)? as u32)
        };
        bytes.extend(group.iter().try_fold(0, add)?.to_be_bytes());
    }
    bytes.get(..length).map(Vec::from)
}

/// Returns the size of a delta's result. A delta starts with the sizes of its source and its
/// result, each with seven bits to a byte.
fn delta_result(start: &[u8]) -> Option<u64> {
    let size = start.split_inclusive(|byte| byte & 0x80 == 0).nth(1)?;
    let add = |sum: u64, byte: &u8| sum.checked_mul(128)?.checked_add((byte & 0x7f).into());
    let is_complete = size.last()? & 0x80 == 0;
    size.iter().rev().try_fold(0, add).filter(|_| is_complete)
}
