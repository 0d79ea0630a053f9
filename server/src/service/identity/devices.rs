//! The login of a command line: it shows a code, a person confirms that in the web UI, and the
//! command line collects its key.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use zeroshot_protocol::api::{DeviceDecide, DeviceShow};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::{CreatedKey, KeyKind};
use zeroshot_protocol::login::{
    DecideDevice, Device, DeviceAuthorization, FindDevice, PollRefusal,
};
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{DeviceApproval, DeviceDecision, NewDevice, NewLogin};

use super::logins::no_rights_in;
use crate::audit;
use crate::auth::{self, Authorized, Caller};
use crate::random::{random, random_hex};
use crate::service::state::Service;
use crate::service::submit::digest;

/// Codes of these letters spell no words, and are hard to misread.
const CODE_LETTERS: &[u8; 20] = b"BCDFGHJKLMNPQRSTVWXZ";
const CODE_LIFETIME: Duration = Duration::from_secs(10 * 60);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a command line's login can be renewed.
const MAX_LOGIN_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

impl Service {
    pub async fn begin_device_login(
        &self,
        team: Option<Name>,
        address: IpAddr,
    ) -> Result<DeviceAuthorization, Error> {
        self.provider()?;
        if !self.sign_in.device_requests.count_attempt(address) {
            return Err(Error::new(
                Code::Throttled,
                "too many logins have come from your address; wait a minute",
            ));
        }
        let letters =
            random::<8>().map(|byte| CODE_LETTERS[usize::from(byte) % CODE_LETTERS.len()]);
        let user_code = String::from_iter(letters.map(char::from));
        let shown_code = format!("{}-{}", &user_code[..4], &user_code[4..]);
        let device_code = Secret::new(random_hex::<32>());
        let device = NewDevice {
            id: digest(&device_code),
            user_code,
            device: Device {
                address,
                requested_at: Timestamp::now(),
                team,
            },
            expires_at: Timestamp::now().plus(CODE_LIFETIME),
            poll_interval: POLL_INTERVAL,
        };
        self.store.insert_device(&device).await?;
        Ok(DeviceAuthorization {
            device_code,
            user_code: shown_code,
            verification_uri: format!("{}/ui/#/device", self.origin),
            expires_in: CODE_LIFETIME.as_secs(),
            interval: POLL_INTERVAL.as_secs(),
        })
    }

    pub async fn show_device(
        self: Arc<Self>,
        caller: Authorized<DeviceShow>,
        params: FindDevice,
    ) -> Result<Device, Error> {
        self.person_in_browser(&caller).await?;
        self.find_device(&caller, &normalize(&params.user_code))
            .await
    }

    pub async fn decide_device(
        self: Arc<Self>,
        caller: Authorized<DeviceDecide>,
        params: DecideDevice,
    ) -> Result<Device, Error> {
        let person = self.person_in_browser(&caller).await?;
        let code = normalize(&params.user_code);
        let device = self.find_device(&caller, &code).await?;
        let team = params.team.unwrap_or_else(|| caller.team().clone());
        let (decision, verb) = if !params.approve {
            (DeviceDecision::Refused, "refused")
        } else if self.store.teams_of(&person).await?.contains(&team) {
            let approval = DeviceApproval {
                account_id: person.account_id(),
                team,
            };
            (DeviceDecision::Approved(approval), "approved")
        } else {
            return Err(no_rights_in(&team));
        };
        let event = audit::change(&caller, format!("{verb} the device at {}", device.address));
        if !self.store.decide_device(&code, &decision, event).await? {
            return Err(unknown_code());
        }
        Ok(device)
    }

    /// Returns the device's key, once a person has approved it.
    pub async fn poll_device_login(
        &self,
        device_code: &Secret,
        address: IpAddr,
    ) -> Result<Result<CreatedKey, PollRefusal>, Error> {
        let DeviceApproval { account_id, team } =
            match self.store.poll_device(&digest(device_code)).await? {
                Ok(approval) => approval,
                Err(refusal) => return Ok(Err(refusal)),
            };
        let (key, hash) = auth::generate_secret().await;
        let login = NewLogin {
            account_id,
            team,
            kind: KeyKind::Device,
            id: key.id.clone(),
            hash,
            renewable_until: Timestamp::now().plus(MAX_LOGIN_LIFETIME),
        };
        let info = self.insert_login(login, Some(address)).await?;
        Ok(Ok(CreatedKey {
            info,
            key: key.text(),
        }))
    }

    async fn find_device(&self, caller: &Caller, code: &str) -> Result<Device, Error> {
        let throttle = &self.sign_in.wrong_user_codes;
        let address = caller.address().ok_or_else(unknown_code)?;
        if !throttle.count_attempt(address) {
            return Err(Error::new(
                Code::Throttled,
                "too many wrong codes have come from your address; wait a minute",
            ));
        }
        let device = self
            .store
            .waiting_device(code)
            .await?
            .ok_or_else(unknown_code)?;
        throttle.uncount_attempt(address);
        Ok(device)
    }
}

fn normalize(code: &Label) -> String {
    let letters = code.as_str().chars().filter(char::is_ascii_alphanumeric);
    String::from_iter(letters).to_ascii_uppercase()
}

fn unknown_code() -> Error {
    Error::new(
        Code::NotFound,
        "no device waits with that code; check it, or run `zeroshot target login` again",
    )
}
