//! The flags that limit what a task spends on models.

use ftl_core::domain::budget::{Budget, parse_dollars, parse_tokens};

/// The flags of a task's budget.
#[derive(clap::Args)]
pub struct BudgetFlags {
    /// Stop the agent once the task has cost this much, and keep its work
    #[arg(long, value_name = "DOLLARS", value_parser = parse_dollars, allow_negative_numbers = true)]
    budget: Option<f64>,
    /// Stop the agent once the task has used this many tokens, in and out
    #[arg(long, value_name = "N", value_parser = parse_tokens, allow_negative_numbers = true)]
    max_tokens: Option<u64>,
}

impl BudgetFlags {
    pub fn budget(&self) -> Budget {
        Budget {
            dollars: self.budget,
            tokens: self.max_tokens,
        }
    }
}
