//! The one network of all runs. Containers on it can reach out, and cannot reach each other.
//!
//! A network for each run would do the same, but Docker's default address pool holds about 30.

use std::collections::HashMap;

use bollard::models::NetworkCreateRequest;

use super::DockerSandbox;
use super::engine::{classify_conflict_as_transient, none_if_missing};
use zeroshot_error::{Context, Result, ensure};

pub const NAME: &str = "zeroshot-runs";
const INTER_CONTAINER_TRAFFIC: &str = "com.docker.network.bridge.enable_icc";
const MTU: &str = "com.docker.network.driver.mtu";

impl DockerSandbox {
    pub(super) async fn ensure_network(&self) -> Result<()> {
        let options = match self.network_options(NAME).await? {
            Some(options) => options,
            None => self
                .create_network()
                .await
                .context("cannot create the network for runs")?,
        };
        ensure!(
            options
                .get(INTER_CONTAINER_TRAFFIC)
                .is_some_and(|value| value == "false"),
            "the Docker network `{NAME}` lets runs reach each other; remove it with \
             `docker network rm`, and it is created again"
        );
        Ok(())
    }

    async fn create_network(&self) -> Result<HashMap<String, String>> {
        let _guard = self.creation_lock.lock().await;
        if let Some(options) = self.network_options(NAME).await? {
            return Ok(options);
        }
        // A new network does not inherit the MTU that the operator gave the engine.
        let mut options = self.network_options("bridge").await?.unwrap_or_default();
        options.retain(|name, _| name == MTU);
        options.insert(INTER_CONTAINER_TRAFFIC.into(), "false".into());
        let request = NetworkCreateRequest {
            name: NAME.into(),
            options: Some(options.clone()),
            ..Default::default()
        };
        self.client()
            .await?
            .create_network(request)
            .await
            // Another server may have just created it, which the next try finds.
            .map_err(classify_conflict_as_transient)?;
        Ok(options)
    }

    async fn network_options(&self, name: &str) -> Result<Option<HashMap<String, String>>> {
        let network = none_if_missing(self.client().await?.inspect_network(name, None).await)?;
        Ok(network.map(|network| network.options.unwrap_or_default()))
    }
}
