//! What rules yield points out in a whole kernel.

use smcc_abi::dispatch::Dispatch;
use smcc_abi::yielding::Saving;
use smcc_ptx::{Class, Instruction, Space};

use super::Kernel;
use super::asynchronous::Asynchronous;
use super::points::Points;
use super::registers::Registers;
use crate::analysis::constants::Constants;
use crate::analysis::facts::{Facts, Survey};
use crate::analysis::parking;
use crate::partition::plan::Plan;
use crate::{NoYield, cloning};

pub(super) fn check(
    survey: &Survey<'_>,
    kernel: &Kernel<'_>,
    registers: &Registers<'_>,
    Plan { twin, facts, .. }: &Plan<'_>,
) -> Result<(), NoYield> {
    let (body, callees) = (kernel.body, survey.of_callees(kernel.body));
    let each = body.instructions.iter().zip(survey.of_body(body).1);
    let others = each.filter(|(it, _)| !Asynchronous::covers(it)).map(|(_, facts)| facts);
    let added = [Dispatch::PARAMETERS, Saving::PARAMETERS].concat();
    let added = added.iter().map(|it| if it.ptx_type == "u64" { (8, 8) } else { (4, 4) });
    let hazards = [
        (twin.clusters, NoYield::Cluster),
        (twin.polls || facts.contains(Facts::OBSERVES_SHARED), NoYield::MayWait),
        (facts.intersects(Facts::HARDWARE_SLOT | Facts::CLOCK), NoYield::ReadsSm),
        ((others.collect::<Facts>() | callees).contains(Facts::BLOCK_STATE), NoYield::BlockState),
        (facts.contains(Facts::NAMED_BARRIER), NoYield::NamedBarrier),
        (parking::obstacle(Facts::empty(), callees).is_some(), NoYield::CalleeControl),
        (carries_between_nodes(kernel), NoYield::HiddenState),
        (may_keep_parameter_pointer(kernel, registers), NoYield::HiddenState),
        (!cloning::parameters_fit(survey.module, kernel.function, added), NoYield::ParameterSpace),
    ];
    hazards.into_iter().find(|it| it.0).map_or(Ok(()), |it| Err(it.1))
}

/// ptxas would not know a constant operand that comes from a saved register.
pub(super) fn check_constants(
    Kernel { body, graph, uses, .. }: &Kernel<'_>,
    registers: &Registers<'_>,
    points: &Points,
) -> Result<(), NoYield> {
    let Some(constants) = &Constants::find(body, graph, uses) else { return Ok(()) };
    let saved = |node| registers.saved(node).filter(move |&it| constants.is_constant(it, node));
    match constants.depend_on(points.0.iter().flat_map(|it| saved(it.node))) {
        true => Err(NoYield::Rounding),
        false => Ok(()),
    }
}

/// The carry flag is in no register.
fn carries_between_nodes(kernel: &Kernel<'_>) -> bool {
    (0..kernel.graph.exit()).any(|node| {
        let mut carries =
            kernel.instructions(node).iter().filter(|it| it.opcode.class == Class::Carry);
        let takes = |it: &Instruction<'_>| it.opcode.name.ends_with('c');
        carries.find(|it| takes(it) || it.guard.is_none()).is_some_and(takes)
    })
}

/// Each worker grid has its parameters at another generic address, so such a pointer can be
/// computed again but not kept in a register or in memory.
fn may_keep_parameter_pointer(Kernel { body, .. }: &Kernel<'_>, registers: &Registers<'_>) -> bool {
    let is_pointer = body.propagate(false, |it, is_pointer| {
        let passes_on =
            it.opcode.class == Class::Arithmetic && body.reads(it).any(|it| is_pointer[it.index()]);
        passes_on || points_at_parameter(it)
    });
    body.instructions.iter().any(|it| match it.opcode.class {
        Class::Arithmetic => {
            body.writes(it).any(|it| is_pointer[it.index()] && !registers.is_fixed(it))
        }
        Class::Load | Class::Hint | Class::BlockState => false,
        _ => body.reads(it).any(|it| is_pointer[it.index()]),
    })
}

fn points_at_parameter(instruction: &Instruction<'_>) -> bool {
    instruction.opcode.name == "cvta" && instruction.opcode.space() == Some(Space::Parameter)
}
