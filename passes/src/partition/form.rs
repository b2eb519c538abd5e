//! Chooses the fastest form of twin that is safe for a kernel, or declines.

use smcc_abi::companion::{Decline, Form, Twin};
use smcc_abi::dispatch::Dispatch;
use smcc_ptx::{Body, FlowGraph, Function, Module, Rows};

use super::accesses;
use super::interleave::Interleaving;
use super::mailbox::Mailbox;
use super::meter::Meter;
use super::plan::Plan;
use super::streaming::Hints;
use crate::analysis::facts::{self, Facts, Survey};
use crate::analysis::footprint::Footprint;
use crate::analysis::{joins, parking, turns};
use crate::contraction::Pins;
use crate::{Obstacle, Outcome, cloning};

const DECLINES: [(Facts, Decline); 9] = [
    (Facts::UNKNOWN_INSTRUCTION, Decline::UnknownInstruction),
    (Facts::LAUNCH_CONTROL, Decline::Cluster),
    (Facts::COOPERATIVE_GRID, Decline::CooperativeGrid),
    (Facts::SPECIAL_REGISTER, Decline::SpecialRegister),
    (Facts::GRID_ID, Decline::SpecialRegister),
    (Facts::INDIRECT_CALL, Decline::IndirectCall),
    (Facts::EXTERNAL_CALL, Decline::ExternalCall),
    (Facts::INDEXED_RECURSION, Decline::Recursion),
    (Facts::PRIVATE_VARIABLE, Decline::PrivateVariable),
];

const CLUSTER_DIRECTIVES: [&str; 3] = [".explicitcluster", ".reqnctapercluster", ".maxclusterrank"];

pub(super) fn choose<'m>(
    survey: &'m Survey<'m>,
    kernel: &Function<'_>,
    body: &'m Body<'m>,
) -> Result<Plan<'m>, Decline> {
    let (own, each) = survey.of_body(body);
    let callees = survey.of_callees(body);
    let facts = own | callees;
    check(survey.module, kernel, facts)?;
    let footprint = Footprint::new(survey, body);
    let mailbox = Mailbox::place(&footprint, facts)?;

    let graph = FlowGraph::new(body);
    let polls = facts::polls(&graph, &each, callees);

    let clusters = facts.contains(Facts::CLUSTER)
        || CLUSTER_DIRECTIVES.iter().any(|name| kernel.directive(name).is_some());
    let pins = Pins::new(body, &graph, kernel.kind).map_err(|_| Decline::Rounding)?;
    // Code that overlaps is written anew, and would have no pins.
    let may_overlap = pins.is_empty() && !polls && !facts.contains(Facts::HARDWARE_SLOT);
    let rows = match parking::obstacle(facts, callees) {
        _ if clusters => Err(Obstacle::Cluster),
        Some(obstacle) => Err(obstacle),
        None => parking::check(kernel, body, &graph),
    };
    let interleave = |rows| Interleaving::find((kernel, body), &graph, facts, &footprint, rows);
    let interleaving = rows.ok().filter(|_| may_overlap).and_then(interleave);
    let (width, rows) = interleaving.as_ref().map_or((1, rows), |it| (it.width, Ok(it.rows)));
    let (form, outcome) = match rows {
        Err(reason) => (Form::Single, Outcome::Single { reason }),
        // No warp parts in a twin that interleaves.
        Ok(_) if width == 1 && joins::has_shared_join(&graph) => {
            (Form::Single, Outcome::Single { reason: Obstacle::SharedJoin })
        }
        Ok(_) => (Form::Loop { width }, Outcome::Loop { width }),
    };
    let needs_whole_warps = form != Form::Single && rows == Ok(Rows::WholeWarps);
    let parameters = kernel.parameters.len();
    let twin = Twin { form, parameters, needs_whole_warps, polls, clusters };
    // Only a looping twin is hinted and metered.
    let accesses = if form == Form::Single { Vec::new() } else { accesses::find(body) };
    let hints = Hints::new(survey.module, body, &accesses);
    let meter = Meter::new(&graph, &accesses);
    let is_uneven = form != Form::Single && turns::are_uneven(body, &graph);
    Ok(Plan {
        twin,
        outcome,
        facts,
        graph,
        may_overlap,
        is_uneven,
        interleaving,
        mailbox,
        hints,
        meter,
        pins,
    })
}

fn check(module: &Module<'_>, kernel: &Function<'_>, facts: Facts) -> Result<(), Decline> {
    if !cloning::is_recent(module) {
        return Err(Decline::OldTarget);
    }
    if kernel.directive(".blocksareclusters").is_some() {
        return Err(Decline::Cluster);
    }
    if let Some(&(_, reason)) = DECLINES.iter().find(|(fact, _)| facts.contains(*fact)) {
        return Err(reason);
    }
    let added = (align_of::<Dispatch>() as u64, size_of::<Dispatch>() as u64);
    if !cloning::parameters_fit(module, kernel, [added]) {
        return Err(Decline::ParameterSpace);
    }
    Ok(())
}
