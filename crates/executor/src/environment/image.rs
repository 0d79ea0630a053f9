//! Gets the image that a run starts from, and adds its devcontainer to its environment.
//!
//! A Dockerfile, its context and a devcontainer are read from the commit that the run started from,
//! so the work cannot change them.

use std::collections::BTreeMap;

use zeroshot_environment::devcontainer::{Devcontainer, ImageBuild, ImageSource};
use zeroshot_environment::dockerfile;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_host::directories;
use zeroshot_ledger::Abort;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::image::ImageName;
use zeroshot_protocol::json;
use zeroshot_sandbox::{Build, Containers, Image};

use super::{ResolvedEnvironment, RunEnvironment, Trust};
use crate::content;
use crate::error::RunError;
use crate::listing::listed;
use crate::network::PreparationStage;

/// The name of the socket through which a build reaches the network.
const BUILD_JOB: &str = "build";

impl RunEnvironment {
    /// Says which keys of the environment have no effect on this machine.
    pub async fn log_skipped_keys(&self) {
        let run = &self.run;
        let applied = run
            .machine
            .applicable(&run.spec.environment)
            .keys_beyond_variables();
        let mut skipped = run.spec.environment.keys_beyond_variables();
        skipped.retain(|key| !applied.contains(key));
        if skipped.is_empty() {
            return;
        }
        let warning = format!(
            "This run has no containers, so it skips the environment's {}. `--runner docker` \
             applies them.",
            listed(skipped.iter().map(|key| format!("`{key}`")))
        );
        run.events.warn_once(warning).await;
    }

    /// Resolves the environment. Returns the image that the run starts from, if it has one.
    pub async fn prepare_image(&self, trust: Trust) -> Result<Option<String>, RunError> {
        let run = &self.run;
        let Some(containers) = run.sandbox().containers() else {
            return Ok(None);
        };
        let invalid = RunError::with_reason(Abort::EnvironmentSetupFailed);
        let unavailable = RunError::with_reason(Abort::ImageUnavailable);

        let mut definition = run.spec.environment.clone();
        let devcontainer = self.read_devcontainer().await.map_err(&invalid)?;
        let own_source = image_source(&definition);
        let source = devcontainer
            .as_ref()
            .map(|file| &file.image)
            .or(own_source.as_ref());
        let image = match source {
            Some(ImageSource::Named(name)) => {
                self.pull(containers, name).await.map_err(&unavailable)?
            }
            Some(ImageSource::Built(build)) => self
                .build(containers, build, trust)
                .await
                .map_err(&invalid)?,
            None => {
                let image = containers.run_image(&run.spec.run, &run.events).await;
                image.map_err(&unavailable)?
            }
        };
        for service in definition.services.values() {
            self.pull(containers, &service.image)
                .await
                .map_err(&unavailable)?;
        }
        if let Some(devcontainer) = &devcontainer {
            add_devcontainer(&mut definition, devcontainer, &image.variables).map_err(&invalid)?;
        }
        let supplied = self.supply_programs(containers, &image.id).await;
        let (missing_programs, bundle) = supplied.map_err(&unavailable)?;
        run.update_environment(|resolved| {
            *resolved = ResolvedEnvironment {
                definition,
                base_image: Some(image.id.clone()),
                missing_programs,
                bundle,
                cache_alias: None,
            }
        })?;
        Ok(Some(image.id))
    }

    async fn read_devcontainer(&self) -> Result<Option<Devcontainer>> {
        let Some(path) = &self.run.spec.environment.devcontainer else {
            return Ok(None);
        };
        let path = path.normalized();
        let devcontainer = Devcontainer::parse(&path, &self.read_from_base(&path).await?)?;
        if !devcontainer.ignored.is_empty() {
            let names = Vec::from_iter(devcontainer.ignored.iter().map(|name| format!("`{name}`")));
            let warning = format!(
                "These parts of {path} are ignored: {}. Install any tools that they add with `setup`.",
                names.join(", ")
            );
            self.run.events.warn_once(warning).await;
        }
        Ok(Some(devcontainer))
    }

    async fn pull(&self, containers: &dyn Containers, name: &ImageName) -> Result<Image> {
        let allowed = &self.run.spec.allowed_images;
        ensure!(name.is_allowed_by(allowed), "{}", name.refusal(allowed));
        containers.pull_image(name, &self.run.events).await
    }

    async fn build(
        &self,
        containers: &dyn Containers,
        build: &ImageBuild,
        trust: Trust,
    ) -> Result<Image> {
        let run = &self.run;
        let path = &build.dockerfile;
        let text = self.read_from_base(path).await?;
        let inputs = dockerfile::inputs(path, &text, &build.arguments)?;
        let mut base_images = Vec::new();
        for name in &inputs.images {
            let image = self.pull(containers, name).await.context(path.clone())?;
            let checked = dockerfile::check_triggers(&image.triggers);
            checked.with_context(|| format!("{path}: in an `ONBUILD` of {name}"))?;
            base_images.push(image.id);
        }
        let commit = self.base_commit()?;
        let mut context_id = None;
        if inputs.copies_context {
            context_id = Some(run.repository.object_ids(commit, &[&build.context]).await?);
        }
        let repository = run.spec.source.as_ref().map(|source| &source.repository);
        let layer_scope = json::to_string(&(self.cache_scope(), repository));
        let ImageBuild {
            arguments, target, ..
        } = build;
        let cache_key = json::to_string(&(
            &layer_scope,
            &text,
            &base_images,
            context_id,
            arguments,
            target,
        ));
        if let Some(image) = containers
            .find_built_image(&run.spec.run, &cache_key)
            .await?
        {
            return Ok(image);
        }

        run.events.info(format!("Building {path}.")).await;
        let scratch = run.paths.private().join("build");
        let mut context = None;
        if inputs.copies_context {
            let checkout = scratch.join("files");
            let tree = run.repository.tree_of(commit).await?;
            content::fetch(run, &tree).await?;
            run.repository
                .check_out(&tree, &checkout, &scratch.join("index"))
                .await?;
            // A link in the repository could lead anywhere on this machine.
            let root = checkout.canonicalize()?;
            let named = root.join(&build.context);
            let directory = named.canonicalize().ok();
            let inside = directory.filter(|directory| *directory == named && directory.is_dir());
            context = Some(inside.with_context(|| {
                format!(
                    "the context `{}` is not a directory of the repository",
                    build.context
                )
            })?);
        }
        let request = Build {
            run: &run.spec.run,
            dockerfile: &text,
            context: context.as_deref(),
            arguments,
            target: target.as_deref(),
            cache_key: &cache_key,
            layer_scope: &layer_scope,
            size: run.spec.plan.size,
            base_image: base_images.first().map(String::as_str),
            proxy_directory: &run.paths.proxy_directory(BUILD_JOB),
        };
        let timeout = run.machine.limits.hook_timeout;
        let building = tokio::time::timeout(timeout, containers.build_image(request, &run.events));
        let stage = PreparationStage::Build;
        let built = self
            .jobs
            .sockets
            .with_trust(BUILD_JOB, trust, stage, building)
            .await?;
        let refusal = self.refusal_note(BUILD_JOB);
        self.jobs.sockets.close(BUILD_JOB);
        directories::remove(scratch).await?;
        let built = built.ok().with_context(|| {
            format!("building {path} took more than {timeout:?}, the target's `--hook-timeout`")
        })?;
        built.map_err(|cause| {
            let message = format!("cannot build {path}; see the run's log. {refusal}{cause:#}");
            Error::new(cause.kind(), message)
        })
    }

    async fn read_from_base(&self, path: &str) -> Result<String> {
        let commit = self.base_commit()?;
        let text = self.run.repository.read(commit, &[path]).await?.concat();
        ensure!(
            !text.is_empty(),
            "{path} is empty or missing in {commit}, from which the run starts; commit and push it, \
             or correct the environment"
        );
        Ok(text)
    }

    fn base_commit(&self) -> Result<&ObjectId> {
        let source = self.run.spec.source.as_ref();
        Ok(&source
            .context("the run has no source to read its environment from")?
            .revision)
    }
}

fn image_source(environment: &Environment) -> Option<ImageSource> {
    let built = environment.dockerfile.as_ref().map(|path| {
        ImageSource::Built(ImageBuild {
            dockerfile: path.normalized(),
            ..ImageBuild::default()
        })
    });
    environment.image.clone().map(ImageSource::Named).or(built)
}

/// The environment's own variables take precedence, and its `startup` runs last.
fn add_devcontainer(
    environment: &mut Environment,
    devcontainer: &Devcontainer,
    of_image: &BTreeMap<String, String>,
) -> Result<()> {
    for (name, value) in devcontainer.variables(of_image) {
        let value = value.parse().map_err(Error::permanent);
        let value = value.with_context(|| format!("the devcontainer's {name} cannot be used"))?;
        environment.variables.entry(name).or_insert(value);
    }
    if let Some(script) = devcontainer.script(of_image) {
        let own = environment.startup.as_ref().map_or("", |own| own.as_str());
        let script = (script + own).parse().map_err(Error::permanent);
        environment.startup = Some(script.context("the devcontainer's commands cannot be used")?);
    }
    Ok(())
}
