//! The lives of the program's modules and libraries. PTX is loaded with twins, and a cubin that
//! carries a twinned one gives way to it. A probe may be attached at any time, so the image of each
//! is noted.

use std::ffi::{CStr, c_char};

use super::{Opaque, hooks};
use crate::cuda::{Input, Library, Module, Status};
use crate::error::Logged;
use crate::resources::{KernelCache, drain, images, jit};
use crate::submit::partitions;

hooks! {
    cuModuleLoad: fn(made: *mut Module, path: *const c_char) => |real, _| {
        // SAFETY: they are this call's.
        unsafe { load_module(made, &Input::file(path, Input::NO_VALUES), |it| real(made, it)) }
    };
    cuModuleLoadData | cuModuleLoadFatBinary: fn(made: *mut Module, code: *const c_char) =>
    |real, _| {
        // SAFETY: as above.
        unsafe { load_module(made, &Input::data(code, Input::NO_VALUES), |it| real(made, it)) }
    };
    cuModuleLoadDataEx: fn(
        made: *mut Module, code: *const c_char, count: u32, options: Opaque, values: *mut usize
    ) => |real, _| {
        let call = |it| real(made, it, count, options, values);
        // SAFETY: as above.
        unsafe { load_module(made, &Input::data(code, (values, count)), call) }
    };
    cuModuleUnload: fn(module: Module) => |real, _| {
        images::forget_module(module);
        forget_kernels(|it| it.knows(module));
        real(module)
    };

    cuLibraryLoadData: fn(
        made: *mut Library, code: *const c_char, jit: Opaque, jit_values: *mut usize,
        jit_count: u32, options: Opaque, values: Opaque, count: u32
    ) => |real, _| {
        let call = |it| real(made, it, jit, jit_values, jit_count, options, values, count);
        // SAFETY: as above.
        unsafe { load_library(made, &Input::data(code, (jit_values, jit_count)), call) }
    };
    cuLibraryLoadFromFile: fn(
        made: *mut Library, path: *const c_char, jit: Opaque, jit_values: *mut usize,
        jit_count: u32, options: Opaque, values: Opaque, count: u32
    ) => |real, _| {
        let call = |it| real(made, it, jit, jit_values, jit_count, options, values, count);
        // SAFETY: as above.
        unsafe { load_library(made, &Input::file(path, (jit_values, jit_count)), call) }
    };
    cuLibraryGetKernel: fn(found: Opaque, library: Library, name: *const c_char) => |real, _| {
        // SAFETY: the driver has just accepted the name.
        let note = || images::note_kernel(library, unsafe { CStr::from_ptr(name) }.to_bytes());
        real(found, library, name).and_so(note)
    };
    cuLibraryGetModule: fn(found: Opaque, library: Library) => |real, _| {
        real(found, library).and_so(|| images::note_all_kernels(library))
    };
    cuLibraryUnload: fn(library: Library) => |real, _| {
        let entry = images::forget_library(library);
        let named = entry.as_ref().filter(|it| !it.has_given_all());
        forget_kernels(|cache| named.is_none_or(|it| cache.knows_any(|name| it.may_have_given(name))));
        real(library)
    };
}

/// That waits for a partition's work, as the driver does only where the code is loaded.
fn forget_kernels(may_have_it: impl Fn(&KernelCache) -> bool) {
    // The others must be free to end meanwhile.
    let mut chosen = partitions::all();
    chosen.retain(|it| may_have_it(&it.resources.kernels));
    for partition in chosen {
        partition.forget_kernels().logged();
    }
}

/// `call` writes to `made` if it succeeds.
unsafe fn load_module(
    made: *mut Module,
    input: &Input,
    call: impl Fn(*const c_char) -> Status,
) -> Status {
    let twinned = jit::twinned(input);
    drain::started_launches();
    let status = input.replaced(twinned.as_deref(), call);
    // SAFETY: the caller vouches for it.
    status.and_so(|| images::note_module(unsafe { *made }, || input.image()))
}

unsafe fn load_library(
    made: *mut Library,
    input: &Input,
    call: impl Fn(*const c_char) -> Status,
) -> Status {
    let twinned = jit::twinned_library(input);
    let status = input.replaced(twinned.as_deref(), call);
    // SAFETY: as above.
    status.and_so(|| images::note_library(unsafe { *made }, twinned, || input.image()))
}
