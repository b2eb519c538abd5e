//! Links the functions of CUDA's maths library that a module calls, such as `__nv_sinf`.

use inkwell::context::Context;
use inkwell::module::{Linkage, Module};
use inkwell::values::FunctionValue;
use rustc_hash::FxHashSet;

use crate::llvm::{self, Result};

const PREFIX: &[u8] = b"__nv_";

pub fn run<'c>(
    context: &'c Context,
    module: &Module<'c>,
    bitcode: &dyn Fn() -> Result<Vec<u8>>,
) -> Result<()> {
    let is_wanted = |it: &FunctionValue<'_>| {
        it.count_basic_blocks() == 0 && it.get_name().to_bytes().starts_with(PREFIX)
    };
    let Some(first) = module.get_functions().find(is_wanted) else { return Ok(()) };
    let bitcode = bitcode()
        .map_err(|why| format!("it calls {}: {why}", first.get_name().to_string_lossy()))?;
    let library = llvm::parse(context, "libdevice", &bitcode)?;
    library.set_triple(&module.get_triple());
    library.set_data_layout(&module.get_data_layout());
    // The linker then takes only what is called, and prefers a definition of the module's own.
    let offered = llvm::definitions(&library).filter(|it| it.get_linkage() != Linkage::Internal);
    offered.for_each(|it| it.set_linkage(Linkage::LinkOnceODR));

    let own: FxHashSet<_> = llvm::definitions(module).collect();
    module.link_in_module(library).map_err(llvm::message)?;
    let taken = llvm::definitions(module).filter(|it| !own.contains(it));
    taken.for_each(|it| it.set_linkage(Linkage::Internal));
    Ok(())
}
