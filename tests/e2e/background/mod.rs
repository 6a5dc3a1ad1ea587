//! Tasks in the background: starting, following, stopping and removing them.
