//! Resolves the locations of SARIF results.

use std::path::Path;

use serde_json::Value;
use url::Url;

use super::index;

/// Ends a cycle of base ids.
const MAX_BASES: usize = 32;

/// Resolves an artifact's location to a path, which is relative if the file is in `directory`.
pub fn path(run: &Value, artifact: &Value, directory: &Path) -> Option<String> {
    let artifact = match artifact.get("uri") {
        Some(_) => artifact,
        None => &run["artifacts"][index(&artifact["index"])?]["location"],
    };
    let uri = artifact["uri"].as_str()?;
    let bases = base_uris(run, artifact);
    let in_directory = |bases: &[&str]| {
        let path = join(directory, bases, uri)?.to_file_path().ok()?;
        Some(path.strip_prefix(directory).ok()?.display().to_string())
    };
    // A tool that ran in a container of its own saw the outermost base at another path.
    let inner_bases = bases.get(1..).unwrap_or_default();
    let path = in_directory(&bases).or_else(|| in_directory(inner_bases));
    Some(path.unwrap_or_else(|| uri.into()))
}

/// Returns the URIs that an artifact's is relative to, from the outermost. A base that the log does
/// not define, such as `%SRCROOT%`, is the linter's directory.
fn base_uris<'a>(run: &'a Value, artifact: &'a Value) -> Vec<&'a str> {
    let base_of = |location: &Value| run["originalUriBaseIds"].get(location["uriBaseId"].as_str()?);
    let mut uris: Vec<_> = std::iter::successors(base_of(artifact), |base| base_of(base))
        .take(MAX_BASES)
        .filter_map(|base| base["uri"].as_str())
        .collect();
    uris.reverse();
    uris
}

fn join(directory: &Path, bases: &[&str], uri: &str) -> Option<Url> {
    // Some tools leave these characters of a file's name unescaped.
    let escape = |uri: &str| uri.replace('#', "%23").replace('?', "%3F");
    let mut url = Url::from_directory_path(directory).ok()?;
    for base in bases {
        url = url.join(&escape(base)).ok()?;
        // Without a final slash, the next part would replace the base's last segment.
        url.path_segments_mut().ok()?.pop_if_empty().push("");
    }
    url.join(&escape(uri)).ok()
}

/// Returns the name of the function, package or other item that a location names.
pub fn logical_name<'a>(run: &'a Value, location: &'a Value) -> Option<&'a str> {
    let name_of = |item: &'a Value| {
        item["fullyQualifiedName"]
            .as_str()
            .or(item["name"].as_str())
    };
    let item = &location["logicalLocations"][0];
    name_of(item).or_else(|| name_of(&run["logicalLocations"][index(&item["index"])?]))
}
