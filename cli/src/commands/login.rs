//! `zeroshot target login`, `logout` and `token`: sign a person in to a target, and out again.

use std::time::Duration;

use anyhow::bail;
use serde_json::json;
use zeroshot_client::{Poll, SignInClient};
use zeroshot_protocol::api::{EmptyParams, UserCurrent};
use zeroshot_protocol::login::{DeviceAuthorization, PollRefusal, SLOW_DOWN_SECONDS};
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::whoami;
use crate::args::TargetArgs;
use crate::credentials::{Credential, logins};
use crate::output::{self, Output};
use crate::secrets;
use crate::target::{self, Target};

#[derive(clap::Args)]
pub struct LoginArgs {
    #[command(flatten)]
    target: TargetNameArg,
    /// The team to sign in to, if you are in several [default: you choose in the browser]
    #[arg(long)]
    team: Option<Name>,
}

#[derive(clap::Args)]
pub struct TargetNameArg {
    /// The target's URL, or its name in `zeroshot target list`
    #[arg(
        value_name = "NAME|URL",
        env = "ZEROSHOT_TARGET",
        hide_env_values = true
    )]
    name: String,
}

pub async fn log_in(args: LoginArgs, output: Output) -> anyhow::Result<()> {
    let name = args.target.name;
    let origin = target::origin_of(&name)?;
    let client = SignInClient::new(&origin)?;
    let device = client.begin_device_login(args.team.as_ref()).await;
    let device = device.map_err(|error| target::explain_server_error(&origin, error))?;
    output::note(format_args!(
        "Open {} in a browser, and enter this code:\n\n  {}\n",
        device.verification_uri.escape_debug(),
        device.user_code.escape_debug()
    ));
    let key = wait_for_key(&client, &origin, &device).await?;
    if let Some(earlier) = logins::replace(&origin, Some(key.clone()))? {
        // The earlier login ends by itself if this fails.
        let _ = client.sign_out(&earlier).await;
    }
    if secrets::api_key().is_some() {
        output::warn(
            "zeroshot: unset ZEROSHOT_API_KEY, or commands use that key and not this login",
        );
    }
    let credential = Credential::Key(key);
    let target = Target::Server {
        name,
        origin,
        credential,
    };
    output.show(
        &target.call::<UserCurrent>(&EmptyParams {}).await?,
        whoami::describe,
    )
}

async fn wait_for_key(
    client: &SignInClient<'_>,
    origin: &Origin,
    device: &DeviceAuthorization,
) -> anyhow::Result<Secret> {
    let deadline = Timestamp::now().plus(Duration::from_secs(device.expires_in));
    let mut interval = Duration::from_secs(device.interval.max(1));
    while Timestamp::now() < deadline {
        tokio::time::sleep(interval).await;
        match client.poll_device_login(&device.device_code).await {
            Ok(Poll::Approved { access_token }) => return Ok(access_token),
            Ok(Poll::Refused(PollRefusal::AuthorizationPending)) => {}
            Ok(Poll::Refused(PollRefusal::SlowDown)) => {
                interval += Duration::from_secs(SLOW_DOWN_SECONDS)
            }
            Ok(Poll::Refused(PollRefusal::AccessDenied)) => {
                bail!("the login was refused in the browser")
            }
            Ok(Poll::Refused(PollRefusal::ExpiredToken)) => break,
            Err(error) if error.is_transient() => {}
            Err(error) => return Err(target::explain_server_error(origin, error)),
        }
    }
    bail!("the code has expired; run the command again")
}

/// The key is forgotten only once it is revoked, so that a failure can be repeated.
pub async fn log_out(target: TargetNameArg, output: Output) -> anyhow::Result<()> {
    let origin = target::origin_of(&target.name)?;
    let key = logins::find(&origin)?;
    if let Some(key) = &key {
        let revoked = SignInClient::new(&origin)?.sign_out(key).await;
        revoked.map_err(|error| target::explain_server_error(&origin, error))?;
        logins::replace(&origin, None)?;
    }
    output.show(&json!({"signedOut": key.is_some()}), |_| match key {
        Some(_) => format!("Signed out of {origin}."),
        None => format!("This machine has no login for {origin}."),
    })
}

pub async fn print_token(target: TargetArgs) -> anyhow::Result<()> {
    let Target::Server {
        origin, credential, ..
    } = target.resolve_server()?
    else {
        unreachable!("`resolve_server` returns a server");
    };
    let key = credential.key(&origin).await;
    let key = key.map_err(|error| target::explain_server_error(&origin, error))?;
    output::print_line(key.as_ref().map_or("", Secret::expose))
}
