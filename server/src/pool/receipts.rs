//! What a run's receipts say beside the engine's account of a delivery.

use std::sync::Arc;

use zeroshot_engine::check::Admitted;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::receipt::{ProcessDigest, Receipt, Shipment};
use zeroshot_protocol::status::Heading;
use zeroshot_protocol::submission::Environment;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::time::Timestamp;

use crate::store::Work;

pub struct Letterhead {
    heading: Heading,
    team: Name,
    submitter: Label,
    resumed_by: Option<Label>,
    admitted: Arc<Admitted>,
    environment: Environment,
}

impl Letterhead {
    pub fn of(Work { heading, team, submitter, definition, .. }: &Work) -> Self {
        Self {
            heading: heading.clone(),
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
        shipment: Shipment,
        moved_base: Option<ObjectId>,
    ) -> Option<Receipt> {
        let (source, plan) = (self.heading.source.clone()?, self.admitted.plan());
        Some(Receipt {
            run: self.heading.run_id.clone(),
            title: self.heading.title.clone(),
            team: self.team.clone(),
            submitter: Some(self.submitter.clone()),
            resumed_by: self.resumed_by.clone(),
            source: source.repository,
            branch: source.branch,
            base: moved_base.unwrap_or(source.revision),
            delivered_at,
            process: ProcessDigest::of(self.admitted.graph(), plan, &self.environment),
            require_approval: plan.require_approval.clone(),
            shipment,
        })
    }
}
