//! Writes the `environment` of a new profile, from what the project has.

use std::collections::BTreeMap;

use serde_json::json;
use zeroshot_environment::devcontainer::Devcontainer;

use super::compose::Compose;
use super::project::ProjectFiles;
use super::{compose, toolchain};

const DEVCONTAINER_FILES: [&str; 2] = [".devcontainer/devcontainer.json", ".devcontainer.json"];

/// Returns the YAML, which is empty if the project needs nothing. It adds to `notes` whatever of the
/// project's files is not used. Values are quoted as JSON, which is valid YAML too.
pub fn text(project: &ProjectFiles, test: &str, notes: &mut Vec<String>) -> String {
    let mut toolchain = toolchain::detect(project, test);
    let mut lines = Vec::new();
    if let Some((path, devcontainer)) = usable_devcontainer(project, notes) {
        lines.push(format!("devcontainer: {path}"));
        // The devcontainer's own commands install the dependencies, but those often lack pytest.
        if devcontainer.script(&BTreeMap::new()).is_some() && !test.contains("pytest") {
            toolchain.setup.clear();
            toolchain.startup.clear();
        }
    } else if let Some(image) = &toolchain.image {
        lines.push(format!("image: {image}"));
    }
    for (hook, commands) in [("setup", toolchain.setup), ("startup", toolchain.startup)] {
        if !commands.is_empty() {
            lines.push(format!("{hook}: |"));
            lines.extend(commands.join("\n").lines().map(|line| format!("  {line}")));
        }
    }
    if !toolchain.caches.is_empty() {
        lines.push(format!("caches: [{}]", toolchain.caches.join(", ")));
    }
    let Compose {
        services,
        variables,
    } = compose::read(project, notes);
    lines.extend((!variables.is_empty()).then(|| "variables:".into()));
    let variables = variables.iter();
    lines.extend(variables.map(|(name, value)| format!("  {name}: {}", json!(value))));
    lines.extend((!services.is_empty()).then(|| "services:".into()));
    for (name, service) in services {
        lines.push(format!("  {name}:"));
        lines.push(format!("    image: {}", json!(service.image)));
        lines.push(format!("    port: {}", service.port));
        lines.extend(
            service
                .command
                .map(|command| format!("    command: {}", json!(command))),
        );
        lines.extend((!service.variables.is_empty()).then(|| "    variables:".into()));
        let variables = service.variables.iter();
        lines.extend(variables.map(|(name, value)| format!("      {name}: {}", json!(value))));
    }
    if lines.is_empty() {
        return String::new();
    }
    let indented = String::from_iter(lines.iter().map(|line| format!("  {line}\n")));
    format!(
        "# For runs on a target, and for `zeroshot run --runner docker`.\nenvironment:\n{indented}"
    )
}

fn usable_devcontainer(
    project: &ProjectFiles,
    notes: &mut Vec<String>,
) -> Option<(&'static str, Devcontainer)> {
    let mut files = DEVCONTAINER_FILES.into_iter();
    let (path, text) = files.find_map(|path| Some((path, project.text(path)?)))?;
    let problem = match Devcontainer::parse(path, &text) {
        Ok(devcontainer) if !devcontainer.ignored.contains("features") => {
            return Some((path, devcontainer));
        }
        Ok(_) => "its `features` cannot be installed".into(),
        Err(error) => format!("{error:#}"),
    };
    notes.push(format!("The devcontainer is not used: {problem}."));
    None
}
