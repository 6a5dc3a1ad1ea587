//! The proxy between real clients and mock servers, all on loopback.

mod access;
mod budget;
mod model;
mod pure;
mod rig;
mod secrets;
mod streams;
