//! The partition pass: a twin beside each kernel.
//!
//! The hardware alone decides where and when a kernel's blocks run. A twin's blocks are workers,
//! which take the original's blocks from a queue, so that software decides:
//!
//! ```text
//! .entry k(p)                    .entry k__smcc2_loop1_p1(p, queue, grid, ...)
//!     mov %r, %ctaid.x;              while the queue gives a block:
//!     ...                                mov %r, %smcc_block_x;
//!     ret;                               ...
//!                                        bra next block;
//! ```
//!
//! The pass only appends. The originals, and the functions that they call, are not touched.

mod accesses;
mod body;
mod device;
mod emit;
mod form;
mod interleave;
mod lookahead;
mod mailbox;
mod meter;
mod plan;
mod predicated;
mod streaming;
mod yielding;

use std::borrow::Cow;
use std::collections::HashMap;

use rustc_hash::FxHashMap;
use smcc_abi::companion::{Companion, Decline};
use smcc_ptx::{Body, Edits, Function, FunctionId, Item, Module, ParseError, Span};

use crate::analysis::facts::{Facts, Survey};
use crate::analysis::optix::is_for_optix;
use crate::parallel::in_order;
use crate::{Outcome, Remark, YieldPoints};

/// Gives a reason to decline a kernel, by its name, that the pass cannot see for itself.
pub type Veto<'v> = &'v (dyn Fn(&str) -> Option<Decline> + Sync);

#[derive(Clone, Copy, Default)]
pub struct Options<'o> {
    /// Chooses kernels by name. Without it, all are chosen. A probed copy goes with its original.
    pub select: Option<&'o (dyn Fn(&str) -> bool + Sync)>,
    /// The registers that ptxas gave each original. Its twin is held to the same occupancy.
    pub registers: Option<&'o HashMap<String, u32>>,
    pub decline: Option<Veto<'o>>,
    /// Whether an original with long loops also gets a yielding twin.
    pub adds_yield_points: bool,
}

#[derive(Debug)]
pub struct Rewrite {
    /// Text to append to the source, piece by piece.
    pub additions: Vec<String>,
    /// One for each chosen kernel, in the module's order.
    pub remarks: Vec<Remark>,
}

impl Rewrite {
    /// The rewritten module, piece by piece.
    pub fn after<'r>(&'r self, source: &'r str) -> impl Iterator<Item = &'r str> {
        std::iter::once(source).chain(self.additions.iter().map(String::as_str))
    }
}

/// What the pass made for one kernel.
struct Made {
    text: String,
    remark: Remark,
    /// The device functions that the twin calls.
    callees: Vec<FunctionId>,
}

pub fn run(source: &str, options: Options<'_>) -> Result<Rewrite, ParseError> {
    let module = Module::parse(source)?;
    let survey = Survey::new(&module)?;
    let (mut twins, mut yielding) = (FxHashMap::default(), FxHashMap::default());
    for name in module.kernels().map(|it| it.name) {
        match Companion::parse(name) {
            Some((of, Companion::Yielding(_))) => yielding.insert(of, name),
            None | Some((_, Companion::Probed(_))) => None,
            Some((of, _)) => twins.insert(of, name),
        };
    }
    let is_for_optix = is_for_optix(&module);
    let kernels: Vec<_> = module
        .kernels()
        .filter(|it| !is_made_here(it.name))
        .filter(|_| !is_for_optix)
        .filter(|it| options.select.is_none_or(|select| select(Companion::origin(it.name))))
        .collect();
    let made = in_order(&kernels, |kernel| {
        let kept = twins.get(kernel.name).copied();
        let adds_yield_points = options.adds_yield_points
            && !yielding.contains_key(kernel.name)
            && !Companion::is_probed(kernel.name);
        let mut made = match kept.filter(|_| !adds_yield_points) {
            Some(name) => Made::nothing(kernel, name),
            None => {
                let options = Options { adds_yield_points, ..options };
                rewrite(&survey, kernel, &Body::parse(&module, kernel)?, kept, options)
            }
        };
        if let Some(&name) = yielding.get(kernel.name) {
            let companion = Some(name.to_owned());
            made.remark.yield_points = Some(YieldPoints { companion, ..YieldPoints::default() });
        }
        Ok(made)
    })?;

    let callees = made.iter().flat_map(|it| &it.callees).copied();
    let copies = survey.calls.reachable(callees, |id| survey.needs_copy(id));
    let mut additions = vec![emit::functions(&survey, &copies)];
    let mut remarks = Vec::new();
    for Made { text, remark, .. } in made {
        additions.push(text);
        remarks.push(remark);
    }
    Ok(Rewrite { additions, remarks })
}

/// The source without anything that [`run`] or the hook pass added to it.
pub fn originals(source: &str) -> Result<Cow<'_, str>, ParseError> {
    without(source, |name| Companion::parse(name).is_some())
}

/// The source without anything that [`run`] added to it. Probed copies stay.
pub fn without_twins(source: &str) -> Result<Cow<'_, str>, ParseError> {
    without(source, is_made_here)
}

/// The source with the kernels that have been added to it declared before any function.
///
/// ptxas numbers the addresses that kernels load from a table as it meets them, from the last
/// kernel that was declared to the first. So twins can renumber them in the originals' machine
/// code.
pub fn declared_first(source: &str) -> Result<String, ParseError> {
    let module = Module::parse(source)?;
    let first = module.items.iter().find(|(_, it)| matches!(it, Item::Function(_)));
    let (before, after) = source.split_at(first.map_or(0, |(span, _)| span.start as usize));
    let declarations =
        module.kernels().filter(|it| Companion::parse(it.name).is_some()).map(|it| {
            let head = &source[it.signature.start as usize..it.parameter_list.end as usize];
            format!("{} {head};\n", it.linkage)
        });
    Ok([before, &String::from_iter(declarations), after].concat())
}

fn is_made_here(function: &str) -> bool {
    Companion::parse(function).is_some() && !Companion::is_probed(function)
}

fn without(source: &str, is_unwanted: fn(&str) -> bool) -> Result<Cow<'_, str>, ParseError> {
    let is_added = |item: &Item<'_>| match item {
        Item::Function(function) => is_unwanted(function.name),
        Item::Variables(variables) => variables.iter().all(|it| is_unwanted(it.name)),
        _ => false,
    };
    let module = Module::parse(source)?;
    let mut added = module.items.iter().filter(|(_, item)| is_added(item)).peekable();
    if added.peek().is_none() {
        return Ok(Cow::Borrowed(source));
    }
    let (mut edits, mut text) = (Edits::default(), String::new());
    added.for_each(|(span, _)| edits.remove(*span));
    edits.apply(source, Span { start: 0, end: source.len() as u32 }, &mut text);
    Ok(Cow::Owned(text))
}

/// `kept` is the companion that the kernel has already.
fn rewrite(
    survey: &Survey<'_>,
    kernel: &Function<'_>,
    body: &Body<'_>,
    kept: Option<&str>,
    options: Options<'_>,
) -> Made {
    let veto = options.decline.and_then(|it| it(kernel.name));
    let plan = match (veto.map_or_else(|| form::choose(survey, kernel, body), Err), kept) {
        (Ok(plan), _) => plan,
        (Err(_), Some(name)) => return Made::nothing(kernel, name),
        (Err(reason), None) => {
            let name = Companion::Declined(reason).name(kernel.name);
            let text = emit::marker(kernel, &name);
            let remark = remark(kernel, name, Outcome::Declined { reason });
            return Made { text, remark, callees: Vec::new() };
        }
    };
    let callees = Vec::from_iter(survey.calls.called_by(body));
    // A limit on a kernel also binds what it calls, which the originals may share. And `setmaxnreg`
    // counts on the number that the kernel asked for.
    let may_limit = callees.is_empty() && !plan.facts.contains(Facts::MOVES_REGISTERS);
    let registers = options.registers.filter(|_| may_limit);
    let registers = registers.and_then(|all| all.get(kernel.name)).copied();
    let Made { mut text, mut remark, .. } = kept.map_or_else(
        || {
            let name = Companion::Twin(plan.twin).name(kernel.name);
            let text = emit::twin(survey, kernel, body, &plan, &name, registers);
            Made { text, remark: remark(kernel, name, plan.outcome), callees: Vec::new() }
        },
        |name| Made::nothing(kernel, name),
    );
    if options.adds_yield_points {
        let points = yielding::twin(survey, (kernel, body), &plan, registers, &mut text);
        remark.yield_points = Some(points);
    }
    Made { text, remark, callees }
}

impl Made {
    fn nothing(kernel: &Function<'_>, kept: &str) -> Self {
        let remark = remark(kernel, kept.to_owned(), Outcome::Kept);
        Self { text: String::new(), remark, callees: Vec::new() }
    }
}

fn remark(kernel: &Function<'_>, companion: String, outcome: Outcome) -> Remark {
    Remark { kernel: kernel.name.to_owned(), companion, outcome, yield_points: None }
}
