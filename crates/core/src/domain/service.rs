//! A server that a project's commands need, such as a database.

use serde::{Deserialize, Serialize};

/// One entry of the `services` setting.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Service {
    pub command: Option<String>,
    pub image: Option<String>,
    pub port: u16,
}
