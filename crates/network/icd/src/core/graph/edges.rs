//! What one step needs of another, and when it has it.

use std::sync::Arc;

use kernway_wire::opencl::Id;

use super::{Graph, Stage, Step};
use crate::core::event::{Event, Outcome};

pub struct Edge {
    dependent: Id,
    need: Need,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// The other step goes first, and its failure is this one's. A site can see to that itself.
    Success,
    /// The other step has ended, one way or the other.
    End,
}

impl Step {
    pub(super) fn is_in_flight(&self) -> bool {
        matches!(self.stage, Stage::Uploading | Stage::Sent)
    }

    /// Leaves it to the site to put this step after `earlier`, if it can. Streams are the exception: a node would have
    /// to hold an upload's bytes, and a download's are still being read when its native command has ended.
    fn chain_to(&mut self, earlier: &Step) -> bool {
        let can_chain = earlier.stage == Stage::Sent
            && earlier.site == self.site
            && earlier.command().is_some_and(|command| !command.is_download())
            && self.command().is_some_and(|command| !command.is_upload());
        if can_chain {
            match (&self.event.queue, &earlier.event.queue) {
                (Some(own), Some(other)) if Arc::ptr_eq(own, other) && own.is_in_order() => self.is_behind = true,
                _ => self.after.push(earlier.event.id),
            }
        }
        can_chain
    }
}

impl Graph {
    /// `step` is not in the graph at the moment.
    pub(super) fn follow(&mut self, step: &mut Step, earlier: &Event, need: Need) {
        match earlier.outcome() {
            None => self.follow_id(step, earlier.id, need),
            Some(Err(failure)) if need == Need::Success => step.failure = Some(failure.passed_on()),
            Some(_) => {}
        }
    }

    pub(super) fn follow_id(&mut self, step: &mut Step, earlier: Id, need: Need) {
        if let Some(earlier) = self.steps.get_mut(&earlier)
            && !(need == Need::Success && step.chain_to(earlier))
        {
            earlier.dependents.push(Edge { dependent: step.event.id, need });
            step.blockers += 1;
        }
    }

    /// Lets go of the steps that the site can order after this one.
    pub(super) fn mark_sent(&mut self, step: &mut Step) {
        step.stage = Stage::Sent;
        let mut dependents = std::mem::take(&mut step.dependents);
        dependents.retain(|edge| {
            let Some(dependent) = self.steps.get_mut(&edge.dependent) else { return false };
            let is_chained = edge.need == Need::Success && dependent.chain_to(step);
            dependent.blockers -= usize::from(is_chained);
            if is_chained && dependent.blockers == 0 {
                self.ready.push_back(edge.dependent);
            }
            !is_chained
        });
        step.dependents = dependents;
    }

    pub(super) fn pass_on(&mut self, dependents: Vec<Edge>, outcome: Outcome) {
        for edge in dependents {
            let Some(dependent) = self.steps.get_mut(&edge.dependent) else { continue };
            dependent.blockers -= 1;
            if dependent.failure.is_none() {
                dependent.failure =
                    outcome.err().filter(|_| edge.need == Need::Success).map(|failure| failure.passed_on());
            }
            if dependent.is_ready() {
                self.ready.push_back(edge.dependent);
            }
        }
    }
}
