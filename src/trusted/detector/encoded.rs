//! Finds a provider's format inside base64, as a Kubernetes Secret or a kubeconfig has it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::{Suspect, formats};

/// The lengths of base64 that are decoded. A longer run is a picture or an archive.
const LENGTHS: std::ops::RangeInclusive<usize> = 24..=16_384;

pub(super) fn find(text: &[u8]) -> Vec<Suspect> {
    let mut found = Vec::new();
    let mut start = 0;
    for run in text.split(|byte| !byte.is_ascii_alphanumeric() && !matches!(byte, b'+' | b'/')) {
        if LENGTHS.contains(&run.len())
            && decoded_text(&run[..*LENGTHS.start()]).is_some()
            && let Some(inner) = decoded_text(run)
            && let Some(suspect) = formats::find(&inner).into_iter().next()
        {
            found.push(Suspect {
                span: start..start + run.len(),
                ..suspect
            });
        }
        start += run.len() + 1;
    }
    found
}

fn decoded_text(run: &[u8]) -> Option<Vec<u8>> {
    STANDARD_NO_PAD
        .decode(run)
        .ok()
        .filter(|bytes| bytes.is_ascii())
}
