//! Builds an image from a Dockerfile.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::Path;

use bollard::query_parameters::{BuildImageOptionsBuilder, ListImagesOptionsBuilder};
use futures_util::StreamExt;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use tokio_util::io::ReaderStream;
use walkdir::WalkDir;
use zeroshot_error::{Error, Result};
use zeroshot_host::run_blocking;

use super::engine::classify;
use super::image::digest;
use super::network_variables::proxy_variables;
use super::{DockerSandbox, RUN_LABEL, container};
use crate::job::DEFAULT_FORWARDER_ADDRESS;
use crate::{Build, BuildProgress};

/// Docker predefines these build arguments in both cases, and keeps them out of an image's history.
/// Only its CLI fills them in.
const PROXY_ARGUMENTS: [&str; 4] = ["http_proxy", "https_proxy", "all_proxy", "no_proxy"];
const SCOPE_LABEL: &str = "zeroshot.layers";
/// The Dockerfile's name in the archive. It is listed in `.dockerignore`, so no `COPY` gets it.
const DOCKERFILE: &str = ".zeroshot-dockerfile";
const IGNORE_FILE: &str = ".dockerignore";
const CHUNK_BYTES: usize = 256 << 10;

impl DockerSandbox {
    /// Builds Zeroshot's own Dockerfile, with the server's proxies.
    pub(super) async fn build_own(
        &self,
        name: &str,
        dockerfile: &str,
        base: &str,
        progress: &dyn BuildProgress,
    ) -> Result<()> {
        let mut arguments = HashMap::from([("BASE".to_owned(), base.to_owned())]);
        let proxies = PROXY_ARGUMENTS.map(|name| [name.into(), name.to_uppercase()]);
        for name in proxies.into_iter().flatten() {
            arguments.extend(std::env::var(&name).ok().map(|value| (name, value)));
        }
        let options = BuildImageOptionsBuilder::new().buildargs(&arguments);
        self.build(options.t(name), dockerfile, None, progress)
            .await
    }

    /// Builds a repository's Dockerfile. Its commands are the team's, so they get none of the
    /// server's variables, and reach the network only through the run's proxy.
    pub(super) async fn build_for_run(
        &self,
        name: &str,
        build: &Build<'_>,
        progress: &dyn BuildProgress,
    ) -> Result<()> {
        let scope = digest(build.layer_scope);
        let in_scope = HashMap::from([("label", vec![format!("{SCOPE_LABEL}={scope}")])]);
        let in_scope = ListImagesOptionsBuilder::new().filters(&in_scope).build();
        let earlier = self.client().await?.list_images(Some(in_scope)).await;
        // The label only marks the image as a run's. Its value must not differ between runs, or
        // the same layers would give another image.
        let labels = HashMap::from([(RUN_LABEL, "any"), (SCOPE_LABEL, &scope)]);
        let limits = container::limits(build.size);
        let mut arguments = HashMap::from_iter(build.arguments.clone());
        let proxies = proxy_variables(DEFAULT_FORWARDER_ADDRESS, &[]).into_iter();
        arguments.extend(proxies.map(|(name, value)| (name.into(), value)));
        let network_mode = match build.base_image {
            Some(image) => self.start_build_network(build, image).await?,
            None => "none".into(),
        };
        let mut options = BuildImageOptionsBuilder::new()
            .t(name)
            .memory(limits.memory.unwrap_or_default())
            .memswap(limits.memory_swap.unwrap_or_default())
            .cpuperiod(limits.cpu_period.unwrap_or_default())
            .cpuquota(limits.cpu_quota.unwrap_or_default())
            .buildargs(&arguments)
            .labels(&labels)
            .nocache(earlier.map_err(classify)?.is_empty())
            .networkmode(&network_mode);
        if let Some(target) = build.target {
            options = options.target(target);
        }
        let built = self.build(options, build.dockerfile, build.context, progress);
        built.await.and(self.remove_build_network(build.run).await)
    }

    async fn build(
        &self,
        options: BuildImageOptionsBuilder,
        dockerfile: &str,
        context: Option<&Path>,
        progress: &dyn BuildProgress,
    ) -> Result<()> {
        let archive = tempfile::tempfile_in(&self.settings.storage)?;
        let dockerfile = dockerfile.to_owned();
        let context = context.map(Path::to_owned);
        let written = run_blocking(move || write_archive(archive, &dockerfile, context.as_deref()));
        let chunks =
            ReaderStream::with_capacity(tokio::fs::File::from(written.await?), CHUNK_BYTES);
        let options = options.dockerfile(DOCKERFILE).forcerm(true).build();
        let body = bollard::body_try_stream(chunks);
        let mut steps = self.client().await?.build_image(options, None, Some(body));
        while let Some(step) = steps.next().await {
            let text = step.map_err(classify)?.stream.unwrap_or_default();
            progress.report(&text).await;
        }
        Ok(())
    }
}

/// Writes the Dockerfile and its context to a tar archive, and returns the file at its start.
fn write_archive(file: File, dockerfile: &str, context: Option<&Path>) -> Result<File> {
    let mut archive = tar::Builder::new(io::BufWriter::new(file));
    archive.follow_symlinks(false);
    archive.mode(tar::HeaderMode::Deterministic);
    let ignore_file = format!("{DOCKERFILE}\n{IGNORE_FILE}\n");
    for (name, text) in [(DOCKERFILE, dockerfile), (IGNORE_FILE, &ignore_file)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, text.as_bytes())?;
    }
    if let Some(context) = context {
        append_context(&mut archive, context)?;
    }
    let mut file = archive
        .into_inner()?
        .into_inner()
        .map_err(io::Error::from)?;
    file.rewind()?;
    Ok(file)
}

fn append_context(archive: &mut tar::Builder<impl io::Write>, context: &Path) -> Result<()> {
    let ignored = read_ignore_file(context)?;
    let entries = WalkDir::new(context).min_depth(1).sort_by_file_name();
    for entry in entries
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git")
    {
        let entry = entry.map_err(io::Error::from)?;
        let name = entry
            .path()
            .strip_prefix(context)
            .map_err(Error::permanent)?;
        let matched = ignored.matched_path_or_any_parents(name, false);
        let is_reserved = name == Path::new(DOCKERFILE) || name == Path::new(IGNORE_FILE);
        if !matched.is_ignore() && !is_reserved {
            archive.append_path_with_name(entry.path(), name)?;
        }
    }
    Ok(())
}

/// Reads `.dockerignore`, whose patterns all start at the context's root. A link is not followed.
fn read_ignore_file(context: &Path) -> Result<Gitignore> {
    let file = context.join(IGNORE_FILE);
    if !file.symlink_metadata().is_ok_and(|found| found.is_file()) {
        return Ok(Gitignore::empty());
    }
    let bytes = fs::read(file)?;
    let mut patterns = GitignoreBuilder::new("");
    for line in String::from_utf8_lossy(&bytes)
        .trim_start_matches('\u{feff}')
        .lines()
    {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (negation, path) = line.split_at(usize::from(line.starts_with('!')));
        let path = path.trim().trim_start_matches("./").trim_matches('/');
        let added = patterns.add_line(None, &format!("{negation}/{path}"));
        added.map_err(|error| Error::permanent(error).context(IGNORE_FILE))?;
    }
    patterns.build().map_err(Error::permanent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_context_follows_dockerignore_and_has_no_git_directory_or_linked_content() {
        let context = tempfile::tempdir().unwrap();
        let files = [
            "a.log",
            "docs/a.log",
            "out/keep",
            "out/other",
            ".git/config",
        ];
        for file in files.map(|name| context.path().join(name)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let patterns = "\u{feff}*.log\r\n# a comment\r\n./out/\r\n!out/keep\r\n";
        fs::write(context.path().join(IGNORE_FILE), patterns).unwrap();
        std::os::unix::fs::symlink("/etc", context.path().join("link")).unwrap();

        let file = tempfile::tempfile().unwrap();
        let file = write_archive(file, "FROM a", Some(context.path())).unwrap();
        let mut archive = tar::Archive::new(file);
        let entries = archive.entries().unwrap();
        let names = entries.map(|entry| entry.unwrap().path().unwrap().display().to_string());
        let expected = [
            DOCKERFILE,
            IGNORE_FILE,
            "docs",
            "docs/a.log",
            "link",
            "out/keep",
        ];
        assert_eq!(Vec::from_iter(names), expected);
    }
}
