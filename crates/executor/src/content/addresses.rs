//! Works out the address of a submodule or an LFS server from what a repository says about it.

use url::Url;
use zeroshot_error::{Context, Error, Result, ensure};
use zeroshot_protocol::source::{Address, Repository};

/// Parses a URL from `.gitmodules` or `.lfsconfig`. A relative one starts at `parent`. The
/// unencrypted protocols are replaced by HTTPS.
pub fn resolve(url: &str, parent: Option<&Address>) -> Result<Address> {
    let url = url.trim();
    let unencrypted = url.strip_prefix("http://").or(url.strip_prefix("git://"));
    let url = if url.starts_with("./") || url.starts_with("../") {
        let parent = parent.context("its URL is relative, and the run has no source")?;
        join(&parent.to_string(), url).context("its relative URL leads out of the host")?
    } else if let Some(rest) = unencrypted {
        format!("https://{rest}")
    } else {
        url.into()
    };
    // `owner/name` means GitHub only on the command line.
    let is_absolute = url.starts_with('/') || url.contains(':');
    ensure!(
        is_absolute,
        "`{url}` is neither a URL nor a path that starts with `./` or `../`"
    );
    let repository: Repository = url.parse().map_err(Error::permanent)?;
    repository.address().map_err(Error::permanent)
}

/// Applies a relative URL as Git does, for which the parent's own name is the last directory.
fn join(parent: &str, mut relative: &str) -> Option<String> {
    let path_start = match parent.split_once("://") {
        Some((scheme, rest)) => scheme.len() + "://".len() + rest.find('/')?,
        None if parent.starts_with('/') => 0,
        None => parent.find(':')? + 1,
    };
    let (host, path) = parent.split_at(path_start);
    let mut parts = Vec::from_iter(path.split('/').filter(|part| !part.is_empty()));
    loop {
        if let Some(rest) = relative.strip_prefix("../") {
            parts.pop()?;
            relative = rest;
        } else if let Some(rest) = relative.strip_prefix("./") {
            relative = rest;
        } else {
            parts.push(relative);
            let root = if path.starts_with('/') { "/" } else { "" };
            return Some(format!("{host}{root}{}", parts.join("/")));
        }
    }
}

/// Returns `address` in the source's protocol, or `None` if it is not on the source's server. The
/// run's credentials are for that protocol only.
pub fn on_server_of(source: &Address, address: &Address) -> Option<Address> {
    let source_url = as_url(source)?;
    let url = as_url(address)?;
    if source_url.host_str()?.to_lowercase() != url.host_str()?.to_lowercase() {
        return None;
    }
    if source_url.scheme() == url.scheme() {
        return (source_url.port() == url.port()).then(|| address.clone());
    }
    let converted = match source {
        Address::Ssh(text) if !text.contains("://") => {
            let (login, _) = text.split_once(':')?;
            format!("{login}:{}", url.path().trim_start_matches('/'))
        }
        _ => {
            let mut converted = source_url;
            converted.set_path(url.path());
            converted.into()
        }
    };
    resolve(&converted, None).ok()
}

/// Returns the address at which a forge would serve the repository over HTTPS.
pub fn over_https(address: &Address) -> Option<Address> {
    if let Address::Https(_) = address {
        return Some(address.clone());
    }
    let url = as_url(address)?;
    resolve(&format!("https://{}{}", url.host_str()?, url.path()), None).ok()
}

fn as_url(address: &Address) -> Option<Url> {
    let mut url = match address {
        Address::Https(url) => return Some(url.clone()),
        Address::Ssh(text) if text.contains("://") => Url::parse(text).ok()?,
        Address::Ssh(text) => {
            let (login, path) = text.split_once(':')?;
            Url::parse(&format!("ssh://{login}/{}", path.trim_start_matches('/'))).ok()?
        }
        Address::Directory(_) => return None,
    };
    if url.port() == Some(22) {
        url.set_port(None).ok()?;
    }
    Some(url)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(url: &str) -> Address {
        resolve(url, None).unwrap()
    }

    #[test]
    fn a_url_is_resolved_as_git_resolves_it() {
        for (parent, url, expected) in [
            (
                "https://h:8/a/app.git",
                "../lib.git",
                "https://h:8/a/lib.git",
            ),
            ("https://h/a/app/", "../../b/lib", "https://h/b/lib"),
            ("https://h/a/app", "./lib", "https://h/a/app/lib"),
            ("git@h:a/app.git", "../../b/lib.git", "git@h:b/lib.git"),
            ("git@h:/srv/app", "../lib", "git@h:/srv/lib"),
            ("ssh://git@h:2/a/app", "../lib", "ssh://git@h:2/a/lib"),
            ("/srv/app.git", "../lib.git", "/srv/lib.git"),
            ("/srv/app.git", "git://h/lib", "https://h/lib"),
        ] {
            let resolved = resolve(url, Some(&address(parent))).unwrap();
            assert_eq!(resolved.to_string(), expected);
        }
        let parent = address("https://h/app");
        for url in ["../../other-host/lib", "ext::sh -c x", "a/b", "-u./x", ""] {
            assert!(resolve(url, Some(&parent)).is_err(), "{url}");
        }
    }

    #[test]
    fn only_an_address_on_the_sources_server_is_converted_to_its_protocol() {
        for (source, other, expected) in [
            (
                "https://h/a/app",
                "git@H:b/lib.git",
                Some("https://h/b/lib.git"),
            ),
            (
                "https://h:8/a/app",
                "ssh://git@h:2/b/lib",
                Some("https://h:8/b/lib"),
            ),
            ("git@h:a/app", "https://h/b/lib", Some("git@h:b/lib")),
            (
                "git@h:a/app",
                "ssh://git@h:22/b/lib",
                Some("ssh://git@h:22/b/lib"),
            ),
            ("https://h/a/app", "https://h:8/b/lib", None),
            ("https://h/a/app", "https://h.example/b/lib", None),
            ("https://h/a/app", "https://h@other/b/lib", None),
            ("/srv/app", "/srv/lib", None),
        ] {
            let converted = on_server_of(&address(source), &address(other));
            assert_eq!(converted, expected.map(address), "{other}");
        }
    }
}
