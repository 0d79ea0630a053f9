//! Refuses an engine on which a container's user is not the owner of the files that it is given.

use bollard::models::ContainerInspectResponse;
use zeroshot_error::{Result, bail};

use super::engine::quick_call;

/// Fails if the engine shifts its containers' user ids, and not the server's. `own` is the server's
/// container, if the engine runs the server too.
pub async fn check(client: &bollard::Docker, own: Option<&ContainerInspectResponse>) -> Result<()> {
    let options = quick_call(client.info()).await?.security_options;
    let has_option = |name: &str| options.iter().flatten().any(|option| option == name);
    let own_mode = own.and_then(|own| own.host_config.as_ref()?.userns_mode.as_deref());
    let mode = if has_option("name=rootless") && own.is_none() {
        "rootless mode"
    } else if has_option("name=userns") && (own.is_none() || own_mode == Some("host")) {
        "`userns-remap`"
    } else {
        return Ok(());
    };
    bail!(
        "the Docker engine uses {mode}, so a node could not open its own files; use an engine \
         without it, run the server in a container of this engine, or serve with `--runner process`"
    )
}
