//! Keeps the results of a test gate's command on the base, so that the base is tested once.
//!
//! Other runs get them only if an image and a clean checkout make up the whole environment.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};
use zeroshot_error::{Context, Result};
use zeroshot_host::directories;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Workspace as WorkspaceMode;
use zeroshot_protocol::test_gate::TestGate;
use zeroshot_protocol::text::Name;
use zeroshot_test_gate::Baseline;

use super::node_jobs::NodeJobs;
use crate::context::RunContext;
use crate::review::workspace_mode;

/// Dependencies that no lock file pins change with time, and so may the results.
const SHARED_AGE: Duration = Duration::from_secs(24 * 3600);

pub struct BaselineCache {
    own_file: PathBuf,
    shared_file: Option<PathBuf>,
}

impl BaselineCache {
    pub async fn open(nodes: &NodeJobs, gate: &Name, settings: &TestGate) -> Result<Self> {
        let run = &*nodes.run;
        let (spec, environment) = (&run.spec, run.environment());
        let inputs = json::to_string(&(
            env!("CARGO_PKG_VERSION"),
            (&spec.team, spec.cache_generation, spec.plan.size),
            run.repository.tree_of(&run.repository.base()).await?,
            (&environment.base_image, &environment.definition),
            settings,
            spec.nodes.get(gate).map(|node| node.timeout_ms),
            nodes.jobs.variables(&settings.connections),
            nodes.environment.hook_secrets(),
        ));
        let name = format!("baseline-{}", hex::encode(Sha256::digest(inputs)));
        Ok(Self {
            shared_file: is_shareable(run, gate).then(|| run.machine.baselines.join(&name)),
            own_file: run.paths.private().join(name),
        })
    }

    pub fn load(&self) -> Option<Baseline> {
        let read = |file: &Path| json::parse::<Baseline>(&fs::read(file).ok()?).ok();
        read(&self.own_file).or_else(|| {
            let shared = self.shared_file.as_ref()?;
            let is_fresh = !directories::is_older_than(shared, SHARED_AGE);
            let baseline = read(shared).filter(|_| is_fresh)?;
            self.update(&baseline).ok().map(|()| baseline)
        })
    }

    /// A failure may come from an outage, and must not excuse the same test in other runs.
    pub fn store_new(&self, baseline: &Baseline) -> Result<()> {
        if let Some(file) = self.shared_file.as_ref().filter(|_| baseline.is_green())
            && let Err(error) = remove_old_files(file).and_then(|()| write(file, baseline))
        {
            tracing::warn!("other runs will test the base again: {error:#}");
        }
        self.update(baseline)
    }

    pub fn update(&self, baseline: &Baseline) -> Result<()> {
        write(&self.own_file, baseline).context("cannot write to the run's directory")
    }
}

/// Returns true if the base's results depend only on what the cache's key has.
fn is_shareable(run: &RunContext, gate: &Name) -> bool {
    let is_reproducible = if run.has_startup_hook() {
        workspace_mode(run, gate) == WorkspaceMode::Clean
    } else {
        // A local run takes its dependencies from the user's directory.
        run.machine.checkout().is_none()
    };
    is_reproducible && run.environment().base_image.is_some() && run.spec.held_out.is_empty()
}

fn remove_old_files(beside: &Path) -> Result<()> {
    let directory = beside.parent().context("the file has no directory")?;
    directories::create_private(directory)?;
    for entry in directory.read_dir()?.flatten() {
        if directories::is_older_than(&entry.path(), SHARED_AGE) {
            let _ = fs::remove_file(entry.path());
        }
    }
    Ok(())
}

/// The file appears at once, since other gates and runs may be reading it.
fn write(file: &Path, baseline: &Baseline) -> Result<()> {
    let directory = file.parent().context("the file has no directory")?;
    let mut draft = tempfile::NamedTempFile::new_in(directory)?;
    draft.write_all(json::to_string(baseline).as_bytes())?;
    draft.persist(file).map_err(|failed| failed.error)?;
    Ok(())
}
