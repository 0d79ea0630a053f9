//! What a run's receipts say beside the engine's account of a delivery.

use std::sync::Arc;

use zeroshot_engine::check::Admitted;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::receipt::{DeliveryRecord, ProcessDigest, Receipt};
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::submission::Environment;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use zeroshot_store::RunRecord;

pub struct ReceiptBuilder {
    header: RunHeader,
    team: Name,
    submitter: Label,
    resumed_by: Option<Label>,
    admitted: Arc<Admitted>,
    environment: Environment,
}

impl ReceiptBuilder {
    pub fn of(
        RunRecord {
            header,
            team,
            submitter,
            definition,
            ..
        }: &RunRecord,
    ) -> Self {
        Self {
            header: header.clone(),
            team: team.clone(),
            submitter: definition.first_submitter.clone(),
            resumed_by: (*submitter != definition.first_submitter).then(|| submitter.clone()),
            admitted: definition.admitted.clone(),
            environment: definition.environment.clone(),
        }
    }

    /// `None` for a run with no source, which delivers nothing.
    pub fn receipt(
        &self,
        delivered_at: Timestamp,
        delivery_record: DeliveryRecord,
        moved_base: Option<ObjectId>,
    ) -> Option<Receipt> {
        let (source, plan) = (self.header.source.clone()?, self.admitted.plan());
        Some(Receipt {
            run: self.header.run_id.clone(),
            title: self.header.title.clone(),
            team: self.team.clone(),
            submitter: Some(self.submitter.clone()),
            resumed_by: self.resumed_by.clone(),
            source: source.repository,
            branch: source.branch,
            base: moved_base.unwrap_or(source.revision),
            delivered_at,
            process: ProcessDigest::of(self.admitted.graph(), plan, &self.environment),
            require_approval: plan.require_approval.clone(),
            delivery_record,
        })
    }
}
