//! How the follow-ups that FTL writes begin. Stored requests are recognised by these words, so they
//! must not change.

/// Comes before the comments that the user wrote on lines in a review.
pub const REVIEW_COMMENTS_OPENING: &str = "Address these review comments on your changes.\n";

/// Starts the request to resolve the conflicts that a sync has left.
pub const CONFLICTS_OPENING: &str = "Resolve the merge conflicts\n\nMy newer changes";
