//! Runs the gate outside a run, for `zeroshot gate`. The tests run as the user, with no sandbox.

use std::time::Instant;

use zeroshot_error::{Error, Result};
use zeroshot_protocol::plan::Workspace;
use zeroshot_protocol::script::{self, Purpose};
use zeroshot_protocol::test_gate::TestGate;
use zeroshot_workspace::checkout::{Checkout, CopyCommand};

use crate::baseline::Baseline;
use crate::gate::check;
use crate::held_out::HeldOut;
use crate::launcher::Launcher;
use crate::result::GateResult;
use crate::suite::{Ended, Suite, SuiteRequest, SuiteRunner};

struct LocalSuiteRunner<'a> {
    checkout: &'a Checkout,
    settings: &'a TestGate,
}

/// Checks the change from the checkout's base to its tree. Nobody can waive a test.
pub async fn check_checkout(
    settings: &TestGate,
    held_out: Option<&HeldOut>,
    checkout: &Checkout,
) -> Result<GateResult> {
    let mut suite = Suite {
        settings,
        repository: &checkout.repository,
        held_out,
        seed: uuid::Uuid::new_v4().to_string(),
        runner: LocalSuiteRunner { checkout, settings },
    };
    let mut baseline = Baseline::measure(&mut suite)
        .await?
        .map_err(Error::permanent)?;
    let mut result = check(&mut suite, &mut baseline, &checkout.tree, false).await?;
    if held_out.is_some() && !baseline.runs_held_out_tests() {
        result
            .notes
            .push("This command runs none of the held-out tests.".into());
    }
    Ok(result)
}

impl SuiteRunner for LocalSuiteRunner<'_> {
    type Error = Error;

    async fn run(&mut self, request: &SuiteRequest<'_>) -> Result<Ended> {
        let home = self.checkout.scratch.join(uuid::Uuid::new_v4().to_string());
        let support = home.join(SuiteRequest::SUPPORT);
        request.launcher.install(&support)?;
        let test_command = script::command_line(&self.settings.command, Purpose::Gate);
        let started = Instant::now();
        let command = CopyCommand {
            arguments: Launcher::command(&support, test_command),
            variables: Vec::new(),
            has_ignored_files: self.settings.workspace != Some(Workspace::Clean),
            protected: None,
            time_limit: request.time_limit,
        };
        let output = self.checkout.run_in_copy(request.tree, command).await?;
        Ok(Ended {
            status: output.status,
            output: Ended::last_output(&output.stdout_file, &output.stderr_file, str::to_owned)?,
            duration: started.elapsed(),
            home,
        })
    }

    fn redact(&self, text: &str) -> String {
        text.into()
    }
}
