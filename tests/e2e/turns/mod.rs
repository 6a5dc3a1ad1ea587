//! Follow-ups, attempts and forks.

mod attempts;
mod conversations;
mod follow_ups;
