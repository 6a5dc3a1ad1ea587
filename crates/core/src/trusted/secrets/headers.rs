//! The headers that the user wants on each of an agent's requests to its model.

/// Splits a list with one `Name: value` on each line. A line with no colon gives None.
pub(in crate::trusted) fn header_lines(list: &str) -> impl Iterator<Item = Option<(&str, &str)>> {
    let lines = list.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| {
        let (name, value) = line.split_once(':')?;
        Some((name.trim(), value.trim()))
    })
}
