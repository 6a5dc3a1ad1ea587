//! `ftl plan`, `ftl pr` and `ftl contacts`.

mod contacts;
mod drafts;
mod forks;
mod goals;
mod messages;
mod office;
mod pull_requests;
mod resuming;
mod wording;
