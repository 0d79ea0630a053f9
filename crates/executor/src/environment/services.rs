//! Starts the services of a startup job, and explains why one has not become ready.

use futures_util::future::{select_all, try_join_all};
use zeroshot_error::{Context, Error, Result};
use zeroshot_protocol::text::Name;
use zeroshot_sandbox::job::{CommandSpec, Job};

use super::RunEnvironment;

const WAIT_FOR_SERVICES: &str = include_str!("wait_for_services.sh");
/// A run's failure is cut at 1 KiB, and must keep the end of the output.
const MAX_OUTPUT_BYTES: usize = 700;

/// Why a service cannot be used.
pub enum ServiceProblem {
    Ended,
    PortIsClosed,
}

/// Returns true for the line with which `wait_for_services.sh` reports one service.
pub fn is_ready_line(line: &str) -> bool {
    line.starts_with("The service `") && line.ends_with("` is ready.")
}

impl RunEnvironment {
    /// Makes the startup job wait for the services' ports. Only a job in their network can see those.
    pub(super) fn wait_for_services_first(&self, command: &mut CommandSpec) {
        let environment = self.run.environment();
        let services = environment.definition.services.iter();
        let ports =
            Vec::from_iter(services.map(|(name, service)| format!("{name}={}", service.port)));
        if ports.is_empty() {
            return;
        }
        let limit = self
            .run
            .machine
            .limits
            .service_timeout
            .as_secs()
            .to_string();
        let wrapper = [
            "bash",
            "-c",
            WAIT_FOR_SERVICES,
            "services",
            &limit,
            &ports.join(" "),
        ];
        command.command.splice(..0, wrapper.map(Into::into));
    }

    pub(super) async fn start_services(&self, startup: &Job) -> Result<()> {
        let Some(containers) = self.run.sandbox().containers() else {
            return Ok(());
        };
        let environment = self.run.environment();
        let mut starts = Vec::new();
        for (name, service) in &environment.definition.services {
            starts.push(async move {
                let started = containers.start_service(startup, name, service).await;
                started.with_context(|| format!("cannot start the service `{name}`"))
            });
        }
        try_join_all(starts).await.map(drop)
    }

    pub(super) async fn services_are_running(&self, startup: &Job) -> Result<bool> {
        let Some(containers) = self.run.sandbox().containers() else {
            return Ok(true);
        };
        for name in self.run.environment().definition.services.keys() {
            if !containers.is_service_running(startup, name).await? {
                let output = self.last_output(startup, name).await;
                let warning = format!("The service `{name}` has ended. {output}");
                self.run.events.warn_once(warning).await;
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Waits until a service ends, and returns its name. With no services, it waits for ever.
    pub(super) async fn first_ended_service(&self, startup: &Job) -> Result<Name> {
        let environment = self.run.environment();
        let names = Vec::from_iter(environment.definition.services.keys());
        let containers = self.run.sandbox().containers();
        let Some(containers) = containers.filter(|_| !names.is_empty()) else {
            return std::future::pending().await;
        };
        let waits = Vec::from_iter(
            names
                .iter()
                .map(|name| containers.wait_for_service(startup, name)),
        );
        let (ended, index, _) = select_all(waits).await;
        ended.map(|()| names[index].clone())
    }

    pub(super) async fn service_error(
        &self,
        startup: &Job,
        name: &Name,
        problem: ServiceProblem,
    ) -> Error {
        let problem = match problem {
            ServiceProblem::Ended => {
                "ended before the run could use it; check its `variables` and `command`".into()
            }
            ServiceProblem::PortIsClosed => format!(
                "did not open its `port` {} within {}; check that number, or raise \
                 `--service-timeout`",
                self.run.environment().definition.services[name].port,
                humantime::format_duration(self.run.machine.limits.service_timeout)
            ),
        };
        let output = self.last_output(startup, name).await;
        Error::permanent(format!("the service `{name}` {problem}. {output}"))
    }

    async fn last_output(&self, startup: &Job, name: &Name) -> String {
        let Some(containers) = self.run.sandbox().containers() else {
            return String::new();
        };
        match containers.service_output(startup, name).await {
            Ok(output) if output.trim().is_empty() => "It wrote no output.".into(),
            Ok(output) => {
                let start =
                    output.ceil_char_boundary(output.len().saturating_sub(MAX_OUTPUT_BYTES));
                format!("Its last output:\n{}", output[start..].trim_end())
            }
            Err(error) => format!("Its output cannot be read: {error:#}"),
        }
    }
}
