mod mistakes;
mod routes;
mod soundness;

use crate::document::{Diagnostics, Document};
use crate::process::{Plan, Process};

fn load(text: &str, plan: Plan) -> Result<Process, Diagnostics> {
    let process = Process::load(Document::parse("p.yaml", text.into())?, plan, None)?;
    assert_eq!(process.check()?, [], "{text}");
    Ok(process)
}
