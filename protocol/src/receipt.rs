//! Receipts. A receipt is the signed record of a delivery: an in-toto statement in a DSSE envelope,
//! signed with Ed25519.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{DecodePublicKey, EncodePublicKey};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::approval::{Approval, Verdict};
use crate::environment::Environment;
use crate::graph::Graph;
use crate::ids::{ObjectId, RunId};
use crate::json;
use crate::network::NetworkPolicy;
use crate::plan::RuntimePlan;
use crate::source::{Branch, Repository};
use crate::text::{Label, Name, checked_text};
use crate::time::Timestamp;
use crate::trust::CiJob;

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:zeroshot:receipt:v1";

checked_text!(
    /// A digest that identifies a graph together with its plan and environment.
    ProcessDigest,
    "`sha256:` and 64 lower-case hex digits",
    |text| {
        text.strip_prefix("sha256:").is_some_and(|digits| {
            digits.len() == 64
                && digits
                    .bytes()
                    .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        })
    }
);

/// A signed receipt, as a DSSE envelope. Its payload is an in-toto statement, in base64.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub payload_type: String,
    pub payload: String,
    pub signatures: Vec<Signature>,
}

/// One signature of a DSSE envelope.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Signature {
    /// The SHA-256 of the public key's 32 bytes, in hex. It is only a hint, and is not verified.
    #[serde(default)]
    pub keyid: String,
    pub sig: String,
}

/// An Ed25519 public key.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct PublicKey {
    pub pem: String,
}

/// What a run delivered, and the process that approved it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub run: RunId,
    pub title: Label,
    pub team: Name,
    /// The user who submitted the task. Receipts of earlier versions lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submitter: Option<Label>,
    /// The user who resumed the run, if that was not the submitter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed_by: Option<Label>,
    /// The CI job that submitted the task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ci: Option<Box<CiJob>>,
    pub source: Repository,
    pub branch: Branch,
    pub base: ObjectId,
    pub delivered_at: Timestamp,
    pub process: ProcessDigest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub require_approval: Option<Approval>,
    /// What the nodes could reach. It is absent if they ran without containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<NetworkPolicy>,
    #[serde(flatten)]
    pub delivery_record: DeliveryRecord,
}

/// The part of a receipt that comes from the engine: the delivered commit and the verdicts.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryRecord {
    pub commit: ObjectId,
    pub tree: ObjectId,
    /// The verifiers in `requireApproval` that accepted the tree.
    pub approved_by: Vec<Name>,
    /// The latest verdict of each verifier.
    pub verdicts: Vec<Verdict>,
    /// The people who have steered, answered or continued the task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub coauthors: Vec<String>,
}

/// An in-toto statement, whose predicate is the receipt.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    #[serde(rename = "_type")]
    r#type: String,
    subject: serde_json::Value,
    predicate_type: String,
    predicate: Receipt,
}

/// The reason why a receipt cannot be read or verified.
#[derive(Debug, thiserror::Error)]
pub enum ReceiptError {
    #[error("the key is not an Ed25519 public key in PEM ({0}); `zeroshot receipt key` prints one")]
    InvalidKey(String),
    #[error("the file is not a receipt ({0}); `zeroshot receipt show RUN --json` prints one")]
    Malformed(String),
    #[error("the signature is invalid: the receipt was changed, or was signed with another key")]
    InvalidSignature,
}

impl ProcessDigest {
    /// Hashes everything that decides how work is judged. The connections for the agents' providers
    /// are left out, because a target fills those in.
    pub fn of(graph: &Graph, plan: &RuntimePlan, environment: &Environment) -> Self {
        let plan = plan.clone().without_provider_connections();
        let process = serde_json::json!({"graph": graph, "plan": plan, "environment": environment});
        let digest = hex::encode(Sha256::digest(process.to_string()));
        Self(format!("sha256:{digest}").into())
    }
}

/// The private key with which a target signs receipts.
#[derive(Clone)]
pub struct ReceiptSigner(SigningKey);

impl ReceiptSigner {
    pub fn new(secret: &[u8; 32]) -> Self {
        Self(SigningKey::from_bytes(secret))
    }

    pub fn public_key(&self) -> PublicKey {
        let pem = self.0.verifying_key().to_public_key_pem(LineEnding::LF);
        PublicKey {
            pem: pem.expect("32 bytes can be encoded"),
        }
    }

    pub fn sign(&self, receipt: Receipt) -> Envelope {
        let DeliveryRecord { commit, tree, .. } = &receipt.delivery_record;
        let digest = serde_json::json!({"gitCommit": commit, "gitTree": tree});
        let payload = json::to_string(&Statement {
            r#type: STATEMENT_TYPE.into(),
            subject: serde_json::json!([{"name": receipt.source, "digest": digest}]),
            predicate_type: PREDICATE_TYPE.into(),
            predicate: receipt,
        });
        let signature = self.0.sign(&signed_bytes(PAYLOAD_TYPE, payload.as_bytes()));
        Envelope {
            payload_type: PAYLOAD_TYPE.into(),
            payload: STANDARD.encode(payload),
            signatures: vec![Signature {
                keyid: hex::encode(Sha256::digest(self.0.verifying_key())),
                sig: STANDARD.encode(signature.to_bytes()),
            }],
        }
    }
}

impl Envelope {
    /// Returns the receipt if one of the envelope's signatures was made with `key`.
    pub fn verify(&self, key: &PublicKey) -> Result<Receipt, ReceiptError> {
        // The key may have been pasted into a CI variable, or indented in YAML.
        let pem: Vec<_> = key.pem.trim().lines().map(str::trim).collect();
        let key = VerifyingKey::from_public_key_pem(&pem.join("\n"));
        let key = key.map_err(|error| ReceiptError::InvalidKey(error.to_string()))?;
        let signed = signed_bytes(&self.payload_type, &self.payload()?);
        let mut signatures = self.signatures.iter().filter_map(|signature| {
            ed25519_dalek::Signature::from_slice(&STANDARD.decode(&signature.sig).ok()?).ok()
        });
        if !signatures.any(|signature| key.verify_strict(&signed, &signature).is_ok()) {
            return Err(ReceiptError::InvalidSignature);
        }
        self.unverified()
    }

    /// Returns the receipt without checking its signature.
    pub fn unverified(&self) -> Result<Receipt, ReceiptError> {
        let statement: Statement = json::parse(&self.payload()?)
            .map_err(|error| ReceiptError::Malformed(error.to_string()))?;
        let types = [
            &self.payload_type,
            &statement.r#type,
            &statement.predicate_type,
        ];
        if types != [PAYLOAD_TYPE, STATEMENT_TYPE, PREDICATE_TYPE] {
            return Err(ReceiptError::Malformed(
                "it is a statement of another type".into(),
            ));
        }
        Ok(statement.predicate)
    }

    fn payload(&self) -> Result<Vec<u8>, ReceiptError> {
        STANDARD
            .decode(&self.payload)
            .map_err(|error| ReceiptError::Malformed(error.to_string()))
    }
}

/// Returns the bytes that a signature covers, which DSSE calls the "pre-authentication encoding".
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    let head = format!(
        "DSSEv1 {} {payload_type} {} ",
        payload_type.len(),
        payload.len()
    );
    [head.as_bytes(), payload].concat()
}
