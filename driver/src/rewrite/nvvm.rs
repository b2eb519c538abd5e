//! NVIDIA's libNVVM, for IR with the intrinsics or the syntax that only it still knows.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use anyhow::{Context, Result, bail, ensure};
use libloading::Library;

/// In a toolkit from NVIDIA's installer, and in one from PyPI.
const PLACES: [&str; 2] = ["nvvm/lib64/libnvvm.so.4", "lib/libnvvm.so.4"];

type Program = *mut c_void;
type Create = unsafe extern "C" fn(*mut Program) -> c_int;
type Add = unsafe extern "C" fn(Program, *const u8, usize, *const c_char) -> c_int;
type Compile = unsafe extern "C" fn(Program, c_int, *const *const c_char) -> c_int;
type Size = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type Get = unsafe extern "C" fn(Program, *mut u8) -> c_int;

/// The program is left for the end of the process to free.
pub fn compile(
    toolkit: &Path,
    (name, module): (&str, &[u8]),
    libdevice: &[u8],
    gpu: &str,
) -> Result<String> {
    let path = PLACES.iter().map(|it| toolkit.join(it)).find(|it| it.exists());
    let path = path.with_context(|| format!("{} has no {}", toolkit.display(), PLACES[0]))?;
    let name = CString::new(name)?;
    let option = CString::new(format!("-arch={}", gpu.replace("sm_", "compute_")))?;
    // SAFETY: the types are those of nvvm.h, and each buffer has the size that goes with it.
    unsafe {
        let (nvvm, mut program) = (Library::new(path)?, ptr::null_mut());
        let status = nvvm.get::<Create>("nvvmCreateProgram")?(&mut program);
        ensure!(status == 0, "it cannot start, with error {status}");
        let add = |how: &str, bytes: &[u8], name: &CStr| {
            let status = nvvm.get::<Add>(how)?(program, bytes.as_ptr(), bytes.len(), name.as_ptr());
            anyhow::Ok(status == 0)
        };
        let read = |what: &str| {
            let mut size = 0;
            nvvm.get::<Size>(format!("nvvmGet{what}Size"))?(program, &mut size);
            let mut text = vec![0; size + 1];
            nvvm.get::<Get>(format!("nvvmGet{what}"))?(program, text.as_mut_ptr());
            anyhow::Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().into_owned())
        };
        if add("nvvmAddModuleToProgram", module, &name)?
            && add("nvvmLazyAddModuleToProgram", libdevice, c"libdevice")?
            && nvvm.get::<Compile>("nvvmCompileProgram")?(program, 1, &option.as_ptr()) == 0
        {
            return read("CompiledResult");
        }
        bail!("{}", read("ProgramLog")?.trim_end())
    }
}
