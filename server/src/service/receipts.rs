//! Returns a run's receipt, and the public key that verifies receipts.

use std::sync::Arc;

use zeroshot_protocol::api::{EmptyParams, ReceiptKey, RunReceipt, RunRef};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::receipt::{Envelope, PublicKey};

use super::state::Service;
use crate::auth::Authorized;

impl Service {
    pub async fn receipt(
        self: Arc<Self>,
        caller: Authorized<RunReceipt>,
        RunRef { run_id }: RunRef,
    ) -> Result<Envelope, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        let recovery = run.summary.run.workspace_recovery;
        let earlier = recovery.and_then(|recovery| recovery.resumed_from);
        self.store.receipt(run.number).await?.ok_or_else(|| {
            let advice = match earlier {
                Some(earlier) => format!("try {earlier}, which it continues"),
                None => "`zeroshot status` shows its state".into(),
            };
            Error::new(
                Code::NotFound,
                format!("the run {run_id} has delivered nothing, so it has no receipt; {advice}"),
            )
        })
    }

    pub async fn receipt_key(
        self: Arc<Self>,
        _: Authorized<ReceiptKey>,
        _: EmptyParams,
    ) -> Result<PublicKey, Error> {
        Ok(self.scheduler.context.receipt_signer.public_key())
    }
}
