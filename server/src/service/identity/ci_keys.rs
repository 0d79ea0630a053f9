//! Trades a CI job's id token for a key.

use std::net::IpAddr;
use std::time::Duration;

use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::groups::Rights;
use zeroshot_protocol::keys::{CreatedKey, KeyKind};
use zeroshot_protocol::trust::CiKeyRequest;
use zeroshot_store::{CI_KEY_LIFETIME, UsedIdToken};

use crate::auth::{self, KeySpec};
use crate::oidc::{self, CLOCK_LEEWAY, refused};
use crate::service::state::Service;
use crate::service::submit::digest;

/// How long a job's key can renew itself by being used.
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

impl Service {
    pub async fn issue_ci_key(
        &self,
        request: CiKeyRequest,
        address: IpAddr,
    ) -> Result<CreatedKey, Error> {
        if !self.authenticator.needs_keys() {
            return Err(Error::new(Code::RouteNotFound, "this target takes no keys"));
        }
        let token = request.id_token.expose().trim();
        let issuer = oidc::claimed_issuer(token)?;
        let rules = self.store.trust_rules(Some(&issuer)).await?;
        if rules.is_empty() {
            return Err(refused(format!(
                "no trust rule names the issuer {issuer}; an admin adds one with `zeroshot trust set`"
            )));
        }
        let audience = self.origin.to_string();
        let claims = self
            .sign_in
            .issuers
            .verify(&issuer, token, &audience)
            .await?;
        // Each other audience could have passed the token on.
        if claims.values("aud").len() > 1 {
            return Err(refused(format!(
                "the id token's only audience must be {audience}"
            )));
        }
        let rule = oidc::choose_rule(rules, &claims, request.rule.as_deref())?;
        // A signature can have several valid forms, so it is no part of a token's identity.
        let (signed_part, _) = token.rsplit_once('.').unwrap_or_default();
        let used = UsedIdToken {
            id: digest(&(
                &issuer,
                claims.text("jti").as_deref().unwrap_or(signed_part),
            )),
            retry_digest: request
                .retry_secret
                .as_ref()
                .map(digest)
                .unwrap_or_default(),
            // The other servers' clocks may be behind this one's.
            expires_at: claims
                .time("exp")
                .unwrap_or_default()
                .plus(2 * CLOCK_LEEWAY),
        };
        self.store.check_id_token_is_unused(&used).await?;
        let job = oidc::job_of(issuer, &claims);
        let event = AuditEvent {
            team: Some(rule.team.clone()),
            actor: Some(rule.name.clone()),
            address: Some(address),
            action: "login".into(),
            detail: job.to_string(),
            ..AuditEvent::default()
        };
        let spec = KeySpec {
            name: rule.name.clone(),
            team: rule.team.clone(),
            rights: Rights {
                scopes: rule.scopes.clone(),
                grants: rule.grants.clone(),
            },
            created_by: Some(self.store.creator_of_trust_rule(&rule).await?),
        };
        let (mut created, mut key) = auth::generate_key(spec, CI_KEY_LIFETIME).await;
        key.info.kind = KeyKind::Ci;
        key.info.renewable_until = Some(key.info.created_at.plus(MAX_LIFETIME));
        key.info.job = Some(Box::new(job));
        self.store.insert_ci_key(&rule, &used, &key, event).await?;
        created.info = key.info;
        Ok(created)
    }
}
