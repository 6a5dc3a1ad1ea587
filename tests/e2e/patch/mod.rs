//! From a pending patch to the working tree.

mod apply;
mod branch;
mod check;
mod diff;
mod export;
mod foreign;
mod hooks;
mod landing;
mod model;
mod ordinary;
mod repeats;
mod review;
