use ftl_core::trusted::secrets::Credentials;

use crate::flow::context::agents;
use crate::flow::{Failure, Result};
use crate::ui::{self, prompt};

/// Save an API key or another credential
#[derive(clap::Args)]
pub struct Arguments {
    /// The variable's name, such as ANTHROPIC_API_KEY
    key: String,
    /// The value. Leave it out to type it at a hidden prompt, or to pipe it in
    #[arg(allow_hyphen_values = true)]
    value: Option<String>,
}

pub fn run(Arguments { key, value }: Arguments) -> Result<()> {
    // The message must not repeat `key`, which in this case holds the secret.
    if key.contains('=') {
        return Err(Failure::usage("the name and the value are two arguments")
            .hint("run `ftl auth NAME`, and type the value when asked"));
    }
    Credentials::check_name(&key)?;
    let value = match value {
        Some(value) => value,
        None => prompt::hidden(&format!("{key} (hidden):"))?,
    };
    if value.trim().is_empty() {
        return Err(Failure::usage("the value is empty, so nothing was saved"));
    }
    let (name, file) = agents::save_credential(&key, value.trim())?;
    ui::say(format!("Saved {name} in {}.", file.display()));
    Ok(())
}
