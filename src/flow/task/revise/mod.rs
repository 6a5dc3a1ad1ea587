//! Changes a task's patch without an agent: by hand, or by bringing in the user's newer files.
