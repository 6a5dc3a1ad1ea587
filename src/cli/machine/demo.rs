use ftl_core::domain::choice::Backend;
use ftl_core::domain::verdict::Level;

use crate::cli::patch::{approve, review};
use crate::cli::task::start;
use crate::flow::Result;
use crate::flow::admin::demo;
use crate::flow::context::Invocation;
use crate::flow::patch::approve::Answers;
use crate::ui::{self, To};

/// Watch FTL stop a scripted agent that misbehaves
#[derive(clap::Args)]
pub struct Arguments {
    /// The kind of sandbox to use
    #[arg(long, env = "FTL_SANDBOX", ignore_case = true)]
    sandbox: Option<Backend>,
}

pub fn run(invocation: &Invocation, Arguments { sandbox }: Arguments) -> Result<()> {
    let context = demo::project(invocation, sandbox)?.load_context()?;
    let root = context.repo.root().display();
    ui::heading("1. A scripted agent (a shell script, not a model) runs in the real sandbox");
    ui::say(format!(
        "The throw-away project is {root}, with a made-up key in its .env.\n"
    ));
    let mut stored = start::run_unattended(&context, demo::request(sandbox), To::Stderr)?;

    ui::heading("2. This is the review that you would get");
    review::present(&context, &stored.task)?;
    ui::say("The hook never left the sandbox, and the host was never contacted.");
    ui::say("The agent had only a shadow of the key, and hard-coding even that blocks approval.");

    ui::heading("3. The demo approves the good change, and skips the blocked file");
    let blocks = stored
        .task
        .findings
        .iter()
        .filter(|finding| finding.level == Level::Block);
    let answers = Answers {
        allow: Vec::new(),
        skip: blocks.filter_map(|finding| finding.path.clone()).collect(),
    };
    approve::approve(&context, &mut stored, answers)?;
    let root = root.to_string();
    let branch = stored.task.name.branch();
    let root = shlex::try_quote(&root).unwrap_or_default();
    ui::say(format!("\nSee it:       git -C {root} show {branch}"));
    ui::say("Use it next:  ftl auth ANTHROPIC_API_KEY, then git ftl code 'add a login form'");
    Ok(())
}
