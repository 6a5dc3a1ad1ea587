//! Follow-ups, attempts and forks.

mod attempts;
mod conversations;
mod databases;
mod follow_ups;
