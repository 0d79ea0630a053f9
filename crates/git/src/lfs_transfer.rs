//! Runs the `git lfs` commands that talk to a server.

use std::path::Path;

use zeroshot_error::{ErrorKind, Result};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_proxy::ServerProxy;

use crate::Remote;
use crate::command::Git;
use crate::lfs::LfsSettings;

/// No request can be sent with this header, since its name has spaces.
const INVALID_HEADER: &str = "refused by Zeroshot";
const MAX_HOST_LABELS: usize = 8;
const LINK_REFUSED: &str = "the LFS server links to a host that is not on the port for HTTPS; if \
    that host is to be trusted, serve with `--allow-server-host HOST:PORT`";

/// Fetches the LFS content of `tree` into the Git directory `store`, unless that has or borrows it.
pub async fn fetch(
    store: &Path,
    remote: &Remote,
    settings: &LfsSettings,
    tree: &ObjectId,
) -> Result<()> {
    transfer(
        store,
        remote,
        settings,
        &["lfs", "fetch", "origin", tree.as_str()],
    )
    .await
}

/// Runs `git lfs` with `remote` as `origin`. If the settings name an LFS server, `remote` must be
/// that server.
pub(crate) async fn transfer(
    store: &Path,
    remote: &Remote,
    settings: &LfsSettings,
    arguments: &[&str],
) -> Result<()> {
    let mut all = settings.selection.clone();
    all.extend(
        [
            "lfs.skipdownloaderrors=false",
            "lfs.fetchrecentalways=false",
        ]
        .map(Into::into),
    );
    if settings.url.is_some() {
        all.push(format!("lfs.url={}", remote.address));
    }
    if let Some(proxy) = &remote.proxy {
        all.extend(loopback_guard(remote, proxy).await?);
    }
    let configure = |git| all.iter().fold(git, |git: Git, one| git.setting(one));
    match remote.run_with(store, arguments, configure).await {
        Err(error) if error.to_string().contains(INVALID_HEADER) => {
            Err(error.with_kind(ErrorKind::Denied).context(LINK_REFUSED))
        }
        transferred => transferred.map(drop),
    }
}

/// Returns the settings that keep Git LFS from following a server's link to loopback.
///
/// It uses no proxy for loopback, and no setting can name "any port". So every URL gets an invalid
/// header, which is then cleared for the allowed hosts, and for HTTPS on its own port. There,
/// nothing on loopback has a valid certificate.
async fn loopback_guard(remote: &Remote, proxy: &ServerProxy) -> Result<Vec<String>> {
    let any_host = (1..=MAX_HOST_LABELS).map(|labels| vec!["*"; labels].join("."));
    let mut allowed = Vec::from_iter(any_host.map(|host| format!("https://{host}")));
    for host in proxy.private_hosts() {
        allowed.extend([format!("https://{host}"), format!("http://{host}")]);
    }
    if let Some(server) = remote.address.destination() {
        match proxy.resolve(&server).await {
            Err(refusal) if !refusal.is_transient() => return Err(refusal),
            _ => allowed.push(format!("https://{server}")),
        }
    }
    let mut settings = vec![format!("http.extraHeader={INVALID_HEADER}: yes")];
    settings.extend(allowed.iter().map(|url| format!("http.{url}.extraHeader=")));
    Ok(settings)
}
