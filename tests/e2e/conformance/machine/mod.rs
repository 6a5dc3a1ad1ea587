//! Setting up and looking after a machine.

mod demo;
mod doctor;
mod gc;
mod setup;
