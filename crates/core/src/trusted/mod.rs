//! The code that the five promises rest on. It reads no settings, runs no git and prints nothing.

pub mod detector;
pub mod gate;
pub mod known;
pub mod proxy;
pub mod secrets;
