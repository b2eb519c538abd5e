//! Turns an NVPTX module of LLVM IR, from any front end, into PTX for the other passes.
//!
//! Only what is easier on IR is done here: [`libdevice`] is linked, what would keep a twin from
//! looping is [`inline`]d, and each function's exits are merged.

mod inline;
mod libdevice;

use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::targets::TargetTriple;
use inkwell::values::{BasicValue, FunctionValue};

pub use crate::llvm::Result;
use crate::llvm::{self, Nvptx};

/// Most front ends leave this to libNVVM. It changes little in what clang has optimised.
const PIPELINE: &str = "default<O3>,function(mergereturn)";
/// The oldest that CUDA 13 compiles for.
pub const DEFAULT_GPU: &str = "sm_75";
/// The newest PTX ISA that LLVM writes.
pub const NEWEST_VERSION: (u32, u32) = (9, 0);
const TRIPLE: &str = "nvptx64-nvidia-cuda";

/// LLVM does not know the module's syntax or intrinsics. They may be libNVVM's.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreadable(String);

#[derive(Clone, Copy)]
pub struct Options<'o> {
    /// What errors call the module.
    pub name: &'o str,
    /// Such as `sm_90a`, for a module that names none.
    pub gpu: Option<&'o str>,
    /// Gives the version of the PTX ISA. It is called only for a module that names none, whose inline
    /// assembly may need any.
    pub version: &'o dyn Fn() -> (u32, u32),
    /// Gives the bitcode of libdevice. It is called only for a module that uses that.
    pub libdevice: &'o dyn Fn() -> Result<Vec<u8>>,
}

/// Takes text or bitcode. LLVM ends the process on some errors, and may crash on damaged bitcode.
pub fn lower(input: &[u8], options: Options<'_>) -> Result<String> {
    let context = Context::create();
    let module = read(&context, options.name, input).map_err(|it| Unreadable(it.to_string()))?;
    let lower = || {
        if module.get_triple().as_str().is_empty() {
            module.set_triple(&TargetTriple::create(TRIPLE));
        }
        let triple = module.get_triple().as_str().to_string_lossy().into_owned();
        if !triple.starts_with("nvptx64") {
            return Err(format!("its target triple is \"{triple}\", not {TRIPLE}").into());
        }
        let (named, features) = (stated(&module, "target-cpu"), stated(&module, "target-features"));
        let gpu = match (named.as_deref(), options.gpu) {
            (Some(named), Some(asked)) if named != asked => {
                return Err(format!("it was compiled for {named}, not {asked}").into());
            }
            (named, asked) => named.or(asked).unwrap_or(DEFAULT_GPU),
        };
        let features = features.filter(|it| it.contains("+ptx")).unwrap_or_else(|| {
            let (major, minor) = (options.version)().min(NEWEST_VERSION);
            format!("+ptx{major}{minor}")
        });
        let nvptx = Nvptx::new(&module, (gpu, &features), OptimizationLevel::Aggressive)?;
        libdevice::run(&context, &module, options.libdevice)?;
        inline::run(&module);
        nvptx.run(&module, PIPELINE)?;
        nvptx.ptx(&module)
    };
    lower().map_err(|error| format!("{}: {error}", options.name).into())
}

fn read<'c>(context: &'c Context, name: &str, input: &[u8]) -> Result<Module<'c>> {
    let module = llvm::parse(context, name, input)?;
    module.verify().map_err(|error| format!("{name}: {}", llvm::message(error)))?;
    // LLVM would write a call to a function of that name.
    let is_unknown = |it: &FunctionValue<'_>| {
        it.get_name().to_bytes().starts_with(b"llvm.")
            && it.get_intrinsic_id() == 0
            && it.as_global_value().as_pointer_value().get_first_use().is_some()
    };
    if let Some(unknown) = module.get_functions().find(is_unknown) {
        let unknown = unknown.get_name().to_string_lossy();
        return Err(format!("{name}: LLVM has no intrinsic named {unknown}").into());
    }
    Ok(module)
}

/// The value of an attribute, in the first function that has it.
fn stated(module: &Module<'_>, key: &str) -> Option<String> {
    let attribute = llvm::definitions(module)
        .find_map(|it| it.get_string_attribute(AttributeLoc::Function, key))?;
    Some(attribute.get_string_value().to_string_lossy().into_owned())
}
