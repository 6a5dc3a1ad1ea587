//! The commits that an approval makes.
