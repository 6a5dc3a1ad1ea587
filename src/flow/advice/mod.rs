//! What models other than the agent add to a task: tests, an opinion, and answers. They run on the
//! host with no tools, and whatever goes wrong with one is reported and costs no work.

mod advisers;
mod choice;
mod excerpt;
mod model;
mod questions;
mod reply;
pub mod results;
pub mod reviewer;
pub mod tester;
pub mod testing;

pub use self::advisers::{Advisers, Brief};
pub use self::choice::{Models, Role};
pub use self::model::Model;
pub use self::questions::Asker;
pub use self::reply::json_in;
pub use self::tester::keep::{generated_files, keep_tests};
pub use ftl_services::models::Message;
