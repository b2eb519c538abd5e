//! `smcc lower`, which writes a module of LLVM IR as PTX.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use smcc_passes::ir;

use super::nvvm;
use crate::binary::MAX_BYTES;
use crate::text::BYTE_ORDER_MARK;
use crate::{nvcc, process, read, stderr, text};

const LONGEST_LINE: usize = 500;
const LIBDEVICE: &str = "nvvm/libdevice/libdevice.10.bc";

#[derive(Args)]
pub struct Arguments {
    input: PathBuf,
    gpu: Option<String>,
}

/// LLVM ends the process in which it meets what it cannot compile, so it gets one of its own.
pub fn apart(path: &Path, gpu: Option<&str>) -> Result<String> {
    let mut command = Command::new(env::current_exe()?);
    let ended = command.args(["lower", "--"]).arg(path).args(gpu).stdin(Stdio::null()).output()?;
    // LLVM quotes the line at fault, which in a binary file may be all of it.
    let clip = |line: &str| format!("{line:.LONGEST_LINE$}\n");
    let said = String::from_iter(String::from_utf8_lossy(&ended.stderr).lines().map(clip));
    // LLVM would go on, for a GPU of its own choice.
    if let Some((gpu, _)) = said.split_once(" is not a recognized processor") {
        bail!("{}: LLVM knows no GPU named {gpu}", path.display());
    }
    match said.split_once(text::ERROR) {
        _ if ended.status.success() => stderr::print(&said),
        Some((_, error)) => bail!("{}", error.trim_end()),
        None => bail!("LLVM cannot compile {} ({}): {}", path.display(), ended.status, said.trim()),
    }
    Ok(String::from_utf8(ended.stdout)?)
}

pub fn run(Arguments { input, gpu }: &Arguments) -> Result<()> {
    let (name, gpu) = (&input.display().to_string(), gpu.as_deref());
    let bytes = read::file(input, MAX_BYTES)?;
    let bytes = bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&bytes);
    let version = &|| assemblers_version().unwrap_or(ir::NEWEST_VERSION);
    let library = || {
        let toolkit = toolkit().context("libdevice comes with the CUDA toolkit");
        toolkit.and_then(|it| libdevice(&it)).map_err(|error| format!("{error:#}").into())
    };
    let ptx = match ir::lower(bytes, ir::Options { name, gpu, version, libdevice: &library }) {
        Err(error) if error.is::<ir::Unreadable>() => with_nvvm(name, bytes, gpu)
            .map_err(|why| anyhow!("{error}\nNor can libNVVM compile it: {why:#}"))?,
        lowered => lowered.map_err(|error| anyhow!(error))?,
    };
    text::write_file(Path::new("-"), [ptx])
}

fn with_nvvm(name: &str, module: &[u8], gpu: Option<&str>) -> Result<String> {
    let toolkit = &toolkit().context("it comes with the CUDA toolkit")?;
    nvvm::compile(toolkit, (name, module), &libdevice(toolkit)?, gpu.unwrap_or(ir::DEFAULT_GPU))
}

/// The newest PTX ISA that the toolkit's ptxas takes.
fn assemblers_version() -> Option<(u32, u32)> {
    let listed = Command::new(process::real_tool("ptxas").ok()?).arg("--list-version").output();
    let listed = String::from_utf8(listed.ok()?.stdout).ok()?;
    let (major, minor) = listed.lines().last()?.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

fn libdevice(toolkit: &Path) -> Result<Vec<u8>> {
    let path = toolkit.join(LIBDEVICE);
    fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
}

fn toolkit() -> Result<PathBuf> {
    Ok(nvcc::real::find()?.canonicalize()?.with_file_name(".."))
}
