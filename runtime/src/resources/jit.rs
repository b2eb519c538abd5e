//! Has smcc add to the code that a program makes at run time what it would have added at build
//! time. Where it does not, the program's own is used.

use std::ffi::CString;
use std::path::PathBuf;

use memchr::memmem;
use smcc_abi::companion::MARK;
use smcc_abi::injection::Question;
use smcc_abi::settings::Routing;

use super::compiler::ask;
use crate::cuda::{Input, Link};
use crate::error::Logged;
use crate::settings::SETTINGS;

/// Whether this is PTX that defines kernels, in a program that `smcc run` has started.
pub fn is_of_interest(ptx: &[u8]) -> bool {
    SETTINGS.is_some() && memmem::find(ptx, b".entry").is_some()
}

/// What to load in the place of the program's `input`: what that carries, or its PTX with twins
/// and a NUL.
pub fn twinned(input: &Input) -> Option<Vec<u8>> {
    input.carried().or_else(|| Some(with_twins(&input.text())?.into_bytes_with_nul()))
}

/// The same for a library, which is compiled when it is first used. A failure would come too late.
pub fn twinned_library(input: &Input) -> Option<Vec<u8>> {
    let compiled = || with_twins(&input.text()).filter(|it| Link::try_out(it).is_ok());
    input.carried().or_else(|| Some(compiled()?.into_bytes_with_nul()))
}

pub fn with_twins(ptx: &[u8]) -> Option<CString> {
    if !wants_twins() || !is_of_interest(ptx) || memmem::find(ptx, MARK.as_bytes()).is_some() {
        return None;
    }
    let path: PathBuf = ask(&Question::Twins, &[ptx]).logged()?;
    CString::new(std::fs::read(path).ok()?).ok()
}

/// `cubin` with the `ptx` from which it was made in it, for probes. Unless it `is_linked`, and so
/// has had its twins, it carries a twinned cubin.
pub fn enriched(cubin: &[u8], ptx: &[u8], is_linked: bool) -> Option<Vec<u8>> {
    let question = Question::Cubin { bytes: cubin.len(), lacks_twins: wants_twins() && !is_linked };
    let path: PathBuf = is_of_interest(ptx).then(|| ask(&question, &[cubin, ptx]))?.logged()?;
    std::fs::read(path).ok()
}

fn wants_twins() -> bool {
    SETTINGS.as_ref().is_some_and(|it| it.routing != Routing::Fence)
}
