//! Nothing is lost at a crash or in a crowd, and nothing grows without end.

mod crashes;
mod crowd;
mod identity;
mod limits;
mod restore;
mod storage;
