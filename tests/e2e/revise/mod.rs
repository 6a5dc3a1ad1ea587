//! Changing a patch by hand, and bringing a task up to date.
