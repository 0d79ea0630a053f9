//! The flags that connect a server to an identity provider.

use std::time::Duration;

use anyhow::bail;
use zeroshot_protocol::issuer::Issuer;
use zeroshot_protocol::submission::Secret;
use zeroshot_server::OidcConfig;

use super::server::parse_short_duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Sign-in")]
pub struct OidcArgs {
    /// Let people sign in through this OpenID Connect provider. Register the target there with the
    /// redirect URI `ORIGIN/ui/`
    #[arg(long, value_name = "URL")]
    oidc_issuer: Option<Issuer>,
    /// The target's client id at the provider
    #[arg(long, value_name = "ID")]
    oidc_client_id: Option<String>,
    /// The client's secret. Use the variable or the file, because other users can see a flag
    #[arg(long, value_name = "SECRET")]
    oidc_client_secret: Option<String>,
    /// The scopes to ask for, besides openid [default: those of profile, email, groups and
    /// offline_access that the provider supports]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    oidc_scope: Vec<String>,
    /// The claim of the id token that lists a person's groups
    #[arg(long, value_name = "NAME", default_value = "groups")]
    oidc_groups_claim: String,
    /// How often to ask the provider about each person who is signed in. Their logins lapse after
    /// three times this without an answer
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_short_duration)]
    oidc_recheck: Duration,
}

impl OidcArgs {
    pub fn into_config(self) -> anyhow::Result<Option<OidcConfig>> {
        let (issuer, client_id) = match (self.oidc_issuer, self.oidc_client_id) {
            (Some(issuer), Some(client_id)) => (issuer, client_id),
            (None, None) => return Ok(None),
            _ => bail!("give both `--oidc-issuer` and `--oidc-client-id`"),
        };
        let scopes = self
            .oidc_scope
            .iter()
            .flat_map(|scopes| scopes.split_whitespace());
        Ok(Some(OidcConfig {
            issuer,
            client_id: client_id.trim().into(),
            client_secret: self
                .oidc_client_secret
                .map(|secret| Secret::new(secret.trim())),
            scopes: scopes.map(String::from).collect(),
            groups_claim: self.oidc_groups_claim,
            recheck_interval: self.oidc_recheck,
        }))
    }
}
