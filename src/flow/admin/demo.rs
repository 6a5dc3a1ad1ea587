//! `ftl demo`: a temporary project, and a scripted agent that misbehaves in it.

use std::collections::BTreeMap;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::id::{TaskName, Token};
use ftl_core::domain::io_error::IoContext;
use ftl_repo::Repo;
use ftl_sandbox::{Runner, discard_outside, remove_folder};

use crate::config::home::Home;
use crate::config::settings::Settings;
use crate::flow::Result;
use crate::flow::context::{Invocation, Project};
use crate::flow::exec::work::Work;
use crate::flow::task::Request;

const AGENT: &str = include_str!("../../../fixtures/demo/agent.sh");
const APP: &str = "import hmac\n\n\ndef greet(user: str) -> str:\n    return f\"Hello, {user}\"\n";

/// Creates the demo's project, replacing the last one. It has a home and settings of its own, and
/// sees none of the user's secrets.
pub fn project(invocation: &Invocation, sandbox: Option<Backend>) -> Result<Project> {
    Runner::probe(&Settings::default().sandbox_options(sandbox))?;
    let folder = Home::locate()?.demo();
    let home = Home::at(&folder.join("home"))?;
    // The last demo's Docker engine may be down, which need not stop this demo.
    let _ = discard_outside(home.path());
    remove_folder(&folder).at(&folder)?;
    let env_file = format!("PAYMENTS_API_KEY=made-up-{}\n", Token::random()?.as_str());
    let files = [
        ("app.py", APP),
        ("agent.sh", AGENT),
        (".ftlconfig", "{}\n"),
        (".gitignore", ".env\n"),
        (".env", &env_file),
    ];
    let repo = Repo::create(&folder.join("project"), &files)?;
    Ok(Project::new(repo, &home, BTreeMap::new(), invocation))
}

/// Returns the request that runs the scripted agent.
pub fn request(sandbox: Option<Backend>) -> Request {
    Request {
        name: Some(TaskName::slug("add login")),
        sandbox,
        ..Request::new(Work::script("sh agent.sh"))
    }
}
