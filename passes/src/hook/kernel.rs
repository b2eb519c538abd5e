//! Writes the probed copy of a kernel.

use std::cell::LazyCell;
use std::collections::BTreeSet;

use smcc_abi::companion::MARK;
use smcc_abi::probe::{Hook, Probed};
use smcc_ptx::{
    Body, Class, Edits, FlowGraph, Function, FunctionId, Instruction, Rows, Shape, Space, Term,
    Variable,
};

use super::job::Job;
use super::reach::{Callees, Carried, Reach};
use super::refusal::Refusal;
use super::sites::Sites;
use super::snippet::Input;
use super::splice;
use super::triggers::Triggers;
use super::writer::Ending;
use crate::analysis::facts::Facts;
use crate::analysis::footprint::Footprint;
use crate::analysis::{joins, occupancy, parking};
use crate::cloning;
use crate::template::emit;

pub(super) struct Made {
    pub text: String,
    pub listing: Probed,
    /// The device functions of which it calls a copy.
    pub calls: BTreeSet<FunctionId>,
}

/// `registers` are the original's.
pub(super) fn copy(
    job: &Job<'_>,
    callees: &Callees,
    kernel: &Function<'_>,
    body: &Body<'_>,
    registers: Option<u32>,
) -> Made {
    write(job, callees, kernel, body, registers).unwrap_or_else(|refusal| Made {
        text: String::new(),
        listing: listing(kernel, Err(refusal.to_string())),
        calls: BTreeSet::new(),
    })
}

fn listing(kernel: &Function<'_>, entry: Result<String, String>) -> Probed {
    let (kernel, parameters) = (kernel.name.to_owned(), kernel.parameters.len());
    Probed { kernel, parameters, entry, sites: Vec::new(), omissions: Vec::new() }
}

fn write(
    job: &Job<'_>,
    callees: &Callees,
    kernel: &Function<'_>,
    body: &Body<'_>,
    registers: Option<u32>,
) -> Result<Made, Refusal> {
    let (survey, extras) = (job.survey, extras(job));
    if !cloning::is_recent(survey.module) {
        return Err(Refusal::OldTarget);
    }
    if !cloning::parameters_fit(survey.module, kernel, extras.iter().map(|it| (it.1, it.1))) {
        return Err(Refusal::ParameterSpace);
    }
    let called = callees.complete(Reach::of_calls(job, callees, body));
    let has_shared = |&id: &FunctionId| {
        survey.calls.functions[id].1.variables.iter().any(|it| it.space == Space::Shared)
    };
    if called.leaves_copies && called.calls.iter().any(has_shared) {
        return Err(Refusal::PrivateShared);
    }
    let facts = survey.of_body(body).0 | survey.of_callees(body);
    let triggers = Triggers::find(job, kernel, body);
    let sites: Sites = callees.sites.list[..called.sites].iter().chain(triggers.sites()).collect();
    let may_wait = !called.may_end && can_wait(job, kernel, body, facts);
    let ending = if may_wait { Ending::Together } else { Ending::Apart };
    let (statements, reach) = splice::run(job, callees, &sites, body, &triggers, called, ending)?;

    let name = job.name(kernel.name, kernel.parameters.len(), &sites.list);
    let (mut edits, limit) =
        (Edits::default(), register_limit(job, kernel, body, facts, &reach, registers));
    if let (Some(own), Some(_)) = (kernel.directive(".maxnreg"), limit) {
        edits.remove(own.span);
    }
    let parameters = extras.iter().map(|(name, bytes)| format!(".param .u{} {name}", 8 * bytes));
    let signature =
        cloning::signature(body.source, kernel, &name, &Vec::from_iter(parameters), edits);
    let limit = limit.map(|it| directive(kernel, it, registers)).unwrap_or_default();
    let mut text = format!("\n{}{signature}\n{limit}{{\n", cloning::linkage(kernel));
    for &carried in &reach.carried {
        emit!(text, "{};", carried.declaration());
        let register = carried.register();
        match carried {
            Carried::Input(Input::Argument(index)) => {
                load_argument(kernel.parameters.get(index), &register, &mut text);
            }
            Carried::Input(input) => {
                emit!(text, "ld.param.u{} \t{register}, [{}];", input.bits(), parameter(input));
            }
            Carried::Started => emit!(text, "mov.u64 \t{register}, %globaltimer;"),
            Carried::LiveThreads => {
                let footprint = Footprint::new(survey, body);
                let bytes = footprint.room(facts).ok_or(Refusal::SharedSpace)?;
                emit!(text, ".shared .align {bytes} .b8 {MARK}_live_threads[{bytes}];");
                emit!(text, "mov.u32 \t{register}, {MARK}_live_threads;");
            }
        }
    }
    text.extend([&statements, "}\n"]);
    let omissions = reach.omissions.into_iter().collect();
    let listing = Probed { sites: sites.list, omissions, ..listing(kernel, Ok(name)) };
    Ok(Made { text, listing, calls: reach.calls })
}

/// The name and size of each of the parameters that a copy has after its original's.
fn extras(job: &Job<'_>) -> Vec<(String, u64)> {
    let maps = (0..job.probes.arenas()).map(Input::Maps);
    let inputs = [Input::Site, Input::Kernel, Input::Launch].into_iter().chain(maps);
    inputs.map(|it| (parameter(it), u64::from(it.bits() / 8))).collect()
}

fn parameter(input: Input) -> String {
    match input {
        Input::Site => format!("{MARK}_first_site"),
        Input::Maps(index) => format!("{MARK}_maps{index}"),
        _ => format!("{MARK}_{input:?}").to_lowercase(),
    }
}

/// Loads a parameter's first eight bytes, in pieces as large as its alignment allows.
fn load_argument(parameter: Option<&Variable<'_>>, register: &str, text: &mut String) {
    emit!(text, "mov.u64 \t{register}, 0;");
    let Some(Variable { name, align, bytes, .. }) = parameter else { return };
    let bytes = (*bytes).min(8);
    let piece = 1 << (bytes | align | 8).trailing_zeros();
    emit!(text, "{{\n\t.reg .b64 \t%smcc_probe_piece;");
    for offset in (0..bytes).step_by(piece) {
        emit!(text, "ld.param.u{} \t%smcc_probe_piece, [{name}+{offset}];", 8 * piece);
        emit!(text, "shl.b64 \t%smcc_probe_piece, %smcc_probe_piece, {};", 8 * offset);
        emit!(text, "or.b64 \t{register}, {register}, %smcc_probe_piece;");
    }
    emit!(text, "}}");
}

/// Whether a thread that is done can wait for others, instead of exiting.
fn can_wait(job: &Job<'_>, kernel: &Function<'_>, body: &Body<'_>, facts: Facts) -> bool {
    let needs_thought = Facts::BARRIER | Facts::COLLECTIVE;
    let graph = LazyCell::new(|| FlowGraph::new(body));
    !facts.contains(Facts::CLUSTER)
        && (!job.has(&Hook::BlockEnd) || !joins::has_shared_join(&graph))
        && parking::obstacle(facts, job.survey.of_callees(body)).is_none()
        && (!facts.intersects(needs_thought)
            || parking::check(kernel, body, &graph) == Ok(Rows::AnyLength))
}

/// The registers with which the copy can be launched as its original can, if it needs a new limit.
fn register_limit(
    job: &Job<'_>,
    kernel: &Function<'_>,
    body: &Body<'_>,
    facts: Facts,
    reach: &Reach,
    original: Option<u32>,
) -> Option<u32> {
    // A limit would bind functions that the originals call too, or fail to link with them. And
    // `setmaxnreg` counts on the number that the kernel asked for.
    let shares_callees = reach.leaves_copies && !job.clones_callees;
    if shares_callees || body.instructions.iter().any(|it| it.opcode.name == "setmaxnreg") {
        return None;
    }
    let has = |name| kernel.directive(name).is_some();
    let has_block_size = has(".maxntid") || has(".reqntid");
    let at_least = match original {
        // Blocks that wait for each other must all fit on the GPU, as the original's do.
        Some(count) if facts.intersects(Facts::COOPERATIVE_GRID | Facts::OBSERVES) => count,
        Some(..=occupancy::ANY_BLOCK) if has_block_size => return None,
        Some(count) => count.max(occupancy::ANY_BLOCK),
        None if has_block_size || has(".maxnreg") => return None,
        None if facts.contains(Facts::COOPERATIVE_GRID) => 0,
        None => occupancy::ANY_BLOCK,
    };
    let bodies = reach.calls.iter().map(|&id| &job.survey.calls.functions[id].1).chain([body]);
    let needs = bodies.flat_map(|body| body.instructions.iter().map(|it| least_for(body, it)));
    Some(occupancy::same_occupancy(needs.fold(at_least, u32::max)))
}

/// ptxas spends what `.maxnreg` allows. Given the size of a block, it tries for 32 registers
/// first, and will spill for that, which only suits an `original` that had no more.
fn directive(kernel: &Function<'_>, limit: u32, original: Option<u32>) -> String {
    let is_bounded =
        [".maxntid", ".reqntid", ".minnctapersm"].iter().any(|it| kernel.directive(it).is_some());
    match (limit, original) {
        (occupancy::ANY_BLOCK, Some(..=occupancy::FULL_OCCUPANCY)) if !is_bounded => {
            ".maxntid 1024, 1, 1\n".to_owned()
        }
        _ => format!(".maxnreg {limit}\n"),
    }
}

/// With fewer registers ptxas refuses an instruction, since its vectors cannot be spilled.
fn least_for(body: &Body<'_>, instruction: &Instruction<'_>) -> u32 {
    // It asks for up to 27 more at a `wgmma`, and 18 at a `tcgen05`.
    let beside = if instruction.opcode.class == Class::BlockState { 27 } else { 8 };
    let vectors = body.operands(instruction).iter().filter(|it| it.shape == Shape::Vector);
    let terms = vectors.flat_map(|it| body.terms(std::slice::from_ref(it)));
    terms.filter_map(Term::register).count() as u32 + beside
}
