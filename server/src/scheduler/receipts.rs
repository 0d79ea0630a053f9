//! Builds a receipt from the engine's record of a delivery and the run's own details.

use std::sync::Arc;

use zeroshot_engine::check::Admitted;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::network::NetworkPolicy;
use zeroshot_protocol::receipt::{DeliveryRecord, ProcessDigest, Receipt};
use zeroshot_protocol::status::RunHeader;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::trust::CiJob;
use zeroshot_store::RunRecord;

pub struct ReceiptBuilder {
    header: RunHeader,
    team: Name,
    submitter: Label,
    resumed_by: Option<Label>,
    ci: Option<Box<CiJob>>,
    admitted: Arc<Admitted>,
    environment: Environment,
}

impl ReceiptBuilder {
    pub fn new(record: &RunRecord) -> Self {
        let definition = &record.definition;
        let submitter = &record.submitter;
        Self {
            header: record.header.clone(),
            team: record.team.clone(),
            submitter: definition.first_submitter.name().clone(),
            resumed_by: (*submitter != definition.first_submitter)
                .then(|| submitter.name().clone()),
            ci: record.links.ci.clone(),
            admitted: definition.admitted.clone(),
            environment: definition.environment.clone(),
        }
    }

    /// Returns the receipt for a delivery, or `None` for a run with no source, which delivers
    /// nothing.
    pub fn receipt(
        &self,
        delivered_at: Timestamp,
        delivery_record: DeliveryRecord,
        moved_base: Option<ObjectId>,
        network: Option<NetworkPolicy>,
    ) -> Option<Receipt> {
        let source = self.header.source.clone()?;
        let plan = self.admitted.plan();
        Some(Receipt {
            run: self.header.run_id.clone(),
            title: self.header.title.clone(),
            team: self.team.clone(),
            submitter: Some(self.submitter.clone()),
            resumed_by: self.resumed_by.clone(),
            ci: self.ci.clone(),
            source: source.repository,
            branch: source.branch,
            base: moved_base.unwrap_or(source.revision),
            delivered_at,
            process: ProcessDigest::of(self.admitted.graph(), plan, &self.environment),
            require_approval: plan.require_approval.clone(),
            network,
            delivery_record,
        })
    }
}
