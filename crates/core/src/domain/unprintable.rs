//! A wrapper that keeps secrets out of messages, logs and JSON.

use std::ops::{Deref, DerefMut};

/// A collection that may hold real secrets. It is used like the collection itself, but has no
/// `Debug`, `Display` or `Serialize`, so printing it or a struct that holds it does not compile.
///
/// This guards against a slip only: what is read out of it can be printed.
#[derive(Clone)]
pub struct Unprintable<T>(T);

impl<T> From<T> for Unprintable<T> {
    fn from(inner: T) -> Self {
        Self(inner)
    }
}

impl<T> Deref for Unprintable<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Unprintable<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl AsRef<[u8]> for Unprintable<Vec<u8>> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
