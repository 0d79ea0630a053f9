//! The commands with which reviewers say that the work fails, and what running them shows.
//!
//! They only ever add to a rejection, or make one. None turns a verdict into an approval.

use std::collections::VecDeque;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use zeroshot_ledger::{Decision, Reproduction, ReproductionResult, ReproductionRun, Standing};
use zeroshot_protocol::approval::{ACCEPTED, REJECTED};
use zeroshot_protocol::graph::Executable;
use zeroshot_protocol::plan::Argument;

use super::execution::Execution;
use super::objections::Stance;
use super::{Instance, Run};

const MAX_COMMANDS_A_VERDICT: usize = 5;
/// Of each reviewer. The oldest of those that are fixed go first.
const MAX_CLAIMS: usize = 20;
/// Unless the reviewer has a `timeoutMs`.
const TRIAL_LIMIT: Duration = Duration::from_secs(600);

/// One reviewer's claims.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Case {
    reviewer: Instance,
    pub claims: Vec<Reproduction>,
    /// The work was sent back over them, so it goes to the reviewer next: a command may be wrong.
    is_owed_a_hearing: bool,
}

/// The commands that an execution runs before it settles.
#[derive(Default)]
pub(super) struct Trials {
    /// The reviewer's. A recheck has none.
    answer: Option<Value>,
    pending: VecDeque<(Instance, String)>,
    done: Vec<(Instance, String, ReproductionResult)>,
}

impl Run {
    pub(super) fn case_of(&self, reviewer: &Instance) -> Option<&Case> {
        self.cases.iter().find(|case| case.reviewer == *reviewer)
    }

    /// Takes the answer of a verifier that may give commands.
    pub(super) fn try_claims(&mut self, mut execution: Execution, answer: Value) {
        let mut commands = Vec::new();
        if execution.rules.stance(&answer) != Stance::Accepts {
            let given = answer["diagnostic"][Executable::REPRODUCE]
                .as_array()
                .into_iter()
                .flatten();
            for command in given.filter_map(Value::as_str).map(str::trim) {
                let can_run = !command.is_empty() && command.parse::<Argument>().is_ok();
                if can_run
                    && !commands.contains(&command)
                    && commands.len() < MAX_COMMANDS_A_VERDICT
                {
                    commands.push(command);
                }
            }
        }
        let reviewer = execution.attempt.instance();
        let pending = commands
            .iter()
            .map(|command| (reviewer.clone(), command.to_string()))
            .collect();
        execution.trials = Trials {
            answer: Some(answer),
            pending,
            done: Vec::new(),
        };
        self.next_trial(execution);
    }

    /// Runs again what the reviewers of its loop have shown to fail.
    pub(super) fn recheck(&mut self, mut execution: Execution) {
        let (_, item) = execution.attempt.instance();
        let cases = self.cases.iter().filter(|Case { reviewer, .. }| {
            execution.rules.rechecks.contains(&reviewer.0) && reviewer.1.starts_with(&item)
        });
        let confirmed = cases.flat_map(|case| {
            let claims = case
                .claims
                .iter()
                .filter(|claim| claim.standing != Standing::NotReproduced);
            claims.map(|claim| (case.reviewer.clone(), claim.command.clone()))
        });
        execution.trials.pending = confirmed.collect();
        self.next_trial(execution);
    }

    pub(super) fn end_trial(&mut self, mut execution: Execution, evidence: ReproductionResult) {
        let Trials { pending, done, .. } = &mut execution.trials;
        done.extend(
            pending
                .pop_front()
                .map(|(reviewer, command)| (reviewer, command, evidence)),
        );
        self.next_trial(execution);
    }

    fn next_trial(&mut self, mut execution: Execution) {
        let Some(((claimant, _), command)) = execution.trials.pending.front().cloned() else {
            let Trials { answer, done, .. } = std::mem::take(&mut execution.trials);
            let answer = match answer {
                Some(answer) => self.file_claims(execution.attempt.instance(), answer, done),
                None => self.sum_up_recheck(done),
            };
            return self.accept(execution, answer);
        };
        let turn = &mut execution.turn;
        let limit = self.rules.get(&claimant).and_then(|rules| rules.timeout);
        (turn.timeout, turn.parking) = (Some(limit.unwrap_or(TRIAL_LIMIT)), None);
        self.decisions.push(Decision::Try {
            execution: turn.id.execution,
            command: command.clone(),
        });
        turn.trial = Some(ReproductionRun { command, claimant });
        self.next_turn(execution);
    }

    /// What the reviewer does not repeat, it has withdrawn. What is fixed must stay fixed.
    fn file_claims(
        &mut self,
        reviewer: Instance,
        mut answer: Value,
        tried: Vec<(Instance, String, ReproductionResult)>,
    ) -> Value {
        let earlier = self.cases.extract_if(.., |case| case.reviewer == reviewer);
        let mut claims: Vec<_> = earlier.flat_map(|case| case.claims).collect();
        claims.retain(|claim| {
            claim.standing == Standing::Fixed
                && tried
                    .iter()
                    .all(|(_, command, _)| *command != claim.command)
        });
        let mut message = answer["diagnostic"]["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        for (
            _,
            command,
            ReproductionResult {
                has_failed,
                account,
            },
        ) in tried
        {
            let (standing, header) = match has_failed {
                true => (Standing::Confirmed, "Reproduced"),
                false => (Standing::NotReproduced, "Not reproduced"),
            };
            message +=
                &format!("\n\n{header} by the engine, in a fresh copy:\n$ {command}\n{account}");
            claims.push(Reproduction { command, standing });
        }
        claims.drain(..claims.len().saturating_sub(MAX_CLAIMS));
        if !claims.is_empty() {
            self.cases.push(Case {
                reviewer,
                claims,
                is_owed_a_hearing: false,
            });
        }
        answer["diagnostic"]["message"] = message.into();
        answer
    }

    fn sum_up_recheck(&mut self, tried: Vec<(Instance, String, ReproductionResult)>) -> Value {
        let (count, mut failures, mut is_owed_a_hearing) = (tried.len(), String::new(), false);
        let mut failing = Vec::new();
        for (
            reviewer,
            command,
            ReproductionResult {
                has_failed,
                account,
            },
        ) in tried
        {
            let Some(case) = self.cases.iter_mut().find(|case| case.reviewer == reviewer) else {
                continue;
            };
            is_owed_a_hearing |= case.is_owed_a_hearing;
            for claim in case
                .claims
                .iter_mut()
                .filter(|claim| claim.command == command)
            {
                claim.standing = if has_failed {
                    Standing::StillFails
                } else {
                    Standing::Fixed
                };
            }
            if has_failed {
                failures += &format!("\n\nFrom `{}`:\n$ {command}\n{account}", reviewer.0);
                failing.push(reviewer);
            }
        }
        let (verdict, message) = match (count, failing.is_empty()) {
            (0, _) => (ACCEPTED, String::new()),
            (_, true) => (
                ACCEPTED,
                "Accepted. Every command that had failed now passes.".into(),
            ),
            _ if is_owed_a_hearing => (
                ACCEPTED,
                format!("These still fail, and their reviewers are asked again.{failures}"),
            ),
            _ => {
                let cases = self
                    .cases
                    .iter_mut()
                    .filter(|case| failing.contains(&case.reviewer));
                cases.for_each(|case| case.is_owed_a_hearing = true);
                (
                    REJECTED,
                    format!("Rejected without a review, as these fail after the repair.{failures}"),
                )
            }
        };
        json!({"output": null, "signals": {"verdict": verdict}, "diagnostic": {"message": message}})
    }
}
