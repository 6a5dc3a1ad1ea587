//! Nothing is lost at a crash or in a crowd, and nothing grows without end.

mod applying;
mod crashes;
mod crowd;
mod damage;
mod identity;
mod large;
mod releases;
mod restore;
mod storage;
mod times;
