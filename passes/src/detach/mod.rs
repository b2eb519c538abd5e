//! The detach pass: a module of probed copies that can be loaded beside the program's own.
//!
//! A second module would have variables of its own, and its kernels would miss what the program has
//! written to the first's. So it declares none, and finds the original's through a table that its
//! loader fills in:
//!
//! ```text
//! .const .f32 weights[8];              .const .u64 __smcc_variables[1];
//!
//! ld.const.f32 %w, [weights+4];        ld.const.u64 %variable, [__smcc_variables+0];
//!                                      ld.global.nc.f32 %w, [%variable+4];
//! ```
//!
//! One module cannot name another's constant bank, but the bank is global memory too. So every
//! address in constant memory becomes one in global memory.

mod needs;
mod refusal;
mod variables;

use rustc_hash::{FxHashMap, FxHashSet};
use smcc_abi::companion::Companion;
use smcc_abi::probe::Manifest;
use smcc_ptx::{Body, Edits, Function, Item, Module, ParseError, Space, Span, Variable};

use self::needs::Needs;
use self::refusal::Refusal;
pub use self::variables::TABLE;
use self::variables::{Home, Variables};
use crate::analysis::facts::Survey;
use crate::parallel::in_order;

#[derive(Debug)]
pub struct Detached {
    pub text: String,
    /// The variables of the original module whose addresses belong in [`TABLE`], in order.
    pub variables: Vec<String>,
    /// The probed copies that were left out, each with the reason.
    pub left_out: Vec<(String, String)>,
}

impl Detached {
    /// Lists the kernels whose copies were left out as not probed.
    pub fn amend(&self, manifest: &mut Manifest) {
        let reasons: FxHashMap<_, _> = self.left_out.iter().map(|(it, why)| (it, why)).collect();
        for kernel in &mut manifest.kernels {
            if let Some(&reason) = kernel.entry.as_ref().ok().and_then(|it| reasons.get(it)) {
                kernel.entry = Err(reason.clone());
            }
        }
    }
}

/// Constant memory has room for no more.
const TABLE_ENTRIES: usize = 64 * 1024 / 8;
/// Line information names the functions that were inlined through this section.
const STRINGS: &str = ".debug_str";

/// Keeps the probed copies in `source`, with their twins and all that they call.
pub fn run(source: &str) -> Result<Detached, ParseError> {
    let module = Module::parse(source)?;
    let (survey, variables) = (Survey::new(&module)?, Variables::new(&module));
    let kernels = Vec::from_iter(module.kernels().filter(|it| copy_of(it.name).is_some()));
    let kernels = in_order(&kernels, |&it| Ok((it, Body::parse(&module, it)?)))?;
    let needs =
        in_order(&kernels, |(kernel, body)| Ok(Needs::of(&survey, &variables, kernel, body)))?;

    // A copy comes before its twin, which needs no more than it but for copies of functions.
    let (mut all, mut left_out) = (Needs::default(), Vec::new());
    let (mut bodies, mut is_left_out) = (Vec::new(), FxHashSet::default());
    for ((kernel, body), needs) in kernels.iter().zip(needs) {
        let fits = |it: &Needs<'_>| {
            let new = it.shared.iter().filter(|&it| !all.shared.contains(it));
            all.shared.len() + new.count() <= TABLE_ENTRIES
        };
        match needs.and_then(|it| if fits(&it) { Ok(it) } else { Err(Refusal::ManyVariables) }) {
            _ if copy_of(kernel.name).is_some_and(|it| is_left_out.contains(it)) => {}
            Ok(needs) => {
                all.absorb(needs);
                bodies.push((*kernel, body));
            }
            Err(refusal) => {
                is_left_out.insert(kernel.name);
                left_out.push((kernel.name.to_owned(), refusal.to_string()));
            }
        }
    }
    let called = all.functions.iter().map(|&id| &survey.calls.functions[id]);
    bodies.extend(called.map(|(function, body)| (*function, body)));
    let text = write(&module, &variables, &all, &bodies);
    Ok(Detached { text, variables: all.shared.iter().map(|&it| it.into()).collect(), left_out })
}

/// The probed copy that a kernel is, or is the companion of.
fn copy_of(kernel: &str) -> Option<&str> {
    let of = Companion::parse(kernel)?.0;
    [kernel, of].into_iter().find(|it| Companion::is_probed(it))
}

fn write(
    module: &Module<'_>,
    variables: &Variables<'_>,
    needs: &Needs<'_>,
    bodies: &[(&Function<'_>, &Body<'_>)],
) -> String {
    let mut edits = Edits::default();
    let table = Vec::from_iter(needs.shared.iter().copied());
    bodies.iter().for_each(|(_, body)| variables.redirect(body, &table, &mut edits));
    let defined: FxHashSet<_> = bodies.iter().map(|(function, _)| function.name).collect();
    let is_kept = |name: &str| defined.contains(name) || needs.names.contains(name);
    for &(span, ref item) in &module.items {
        match *item {
            Item::Function(Function { name, .. }) | Item::Alias { name, .. } if !is_kept(name) => {
                edits.remove(span);
            }
            Item::Variables(ref declared) => {
                let stays = |it: &Variable<'_>| match Home::of(it) {
                    Home::Launch => it.bytes == 0 || is_kept(it.name),
                    Home::Own => is_kept(it.name),
                    Home::Original => false,
                };
                match declared.iter().find(|it| stays(it)) {
                    Some(it) if it.space == Space::Constant => {
                        edits.replace(variables::constant_in(module.source, it.span), ".global");
                    }
                    Some(_) => {}
                    None => edits.remove(span),
                }
            }
            // The rest describe what is gone. But ptxas compiles code for debugging as it did the
            // original, and so rounds as it did, only if they are there.
            Item::Section { name, contents } if name != STRINGS => edits.remove(contents.inside()),
            _ => {}
        }
    }
    let mut rest = module.items.iter().skip_while(|(_, item)| matches!(item, Item::Other));
    if let Some((first, _)) = rest.next().filter(|_| !table.is_empty()) {
        let declaration = format!(".visible .const .align 8 .u64 {TABLE}[{}];\n", table.len());
        edits.insert(first.start, declaration);
    }
    let mut text = String::new();
    edits.apply(module.source, Span { start: 0, end: module.source.len() as u32 }, &mut text);
    text
}
