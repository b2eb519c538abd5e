//! The container in which nvcc puts a module's cubins and PTX. NVIDIA does not document it, so the
//! tests hold this reading to cuobjdump's.

use anyhow::{Context, Result};
use object::{LittleEndian, ReadRef, U16Bytes, U32Bytes, U64Bytes};
use smcc_abi::image::FATBIN_MAGIC;

use super::module::{Entry, Kind, Module};
use super::packing::Packing;
use super::target::{Features, Target};

const PTX: u16 = 1;
const CUBIN: u16 = 2;

/// Flags of an entry.
const LZ4: u64 = 1 << 13;
const ZSTD: u64 = 1 << 15;
const OWN_FEATURES: u64 = 1 << 20;
const FAMILY_FEATURES: u64 = 1 << 21;

/// Fatbins that follow each other, with any padding that the host's linker has put between them.
pub fn modules(mut bytes: &[u8]) -> Result<Vec<Module<'_>>> {
    let mut modules = Vec::new();
    while let Some(start) = bytes.iter().position(|&it| it != 0) {
        bytes = &bytes[start..];
        let module = take_module(&mut bytes);
        let number = modules.len() + 1;
        modules.push(module.with_context(|| format!("fatbin {number} is cut short or malformed"))?);
    }
    Ok(modules)
}

fn take_module<'a>(bytes: &mut &'a [u8]) -> Option<Module<'a>> {
    bytes.starts_with(&FATBIN_MAGIC).then_some(())?;
    let (header_bytes, body_bytes) = (u16_at(bytes, 6)?, u64_at(bytes, 8)?);
    bytes.split_off(..header_bytes.into()).filter(|it| it.len() >= 16)?;
    let mut body = bytes.split_off(..body_bytes.try_into().ok()?)?;
    let mut entries = Vec::new();
    while !body.is_empty() {
        entries.push(take_entry(&mut body)?);
    }
    Some(Module { member: None, entries })
}

fn take_entry<'a>(body: &mut &'a [u8]) -> Option<Entry<'a>> {
    let (header_bytes, padded_bytes) = (u32_at(body, 4)?, u64_at(body, 8)?);
    let header = body.split_off(..header_bytes as usize)?;
    let padded = body.split_off(..padded_bytes.try_into().ok()?)?;
    let (packed_bytes, extension) = (u32_at(header, 16)?, u32_at(header, 20)?);
    let (number, flags, bytes) = (u32_at(header, 28)?, u64_at(header, 40)?, u64_at(header, 56)?);

    let has = |flag| flags & flag != 0;
    let kind = match u16_at(header, 0)? {
        PTX => Kind::Ptx,
        CUBIN => Kind::Cubin,
        _ => Kind::Other,
    };
    let features = match (has(OWN_FEATURES), has(FAMILY_FEATURES)) {
        (true, _) => Features::Own,
        (false, true) => Features::Family,
        (false, false) => Features::Common,
    };
    let (packing, stored) = match (has(ZSTD), has(LZ4)) {
        (true, _) => (Packing::Zstd { bytes }, padded.get(..packed_bytes as usize)?),
        (false, true) => (Packing::Lz4 { bytes }, padded.get(..packed_bytes as usize)?),
        (false, false) => (Packing::None, padded),
    };
    let has_options = kind == Kind::Ptx && extension != 0;
    let options = if has_options { text_at(header, extension.into())? } else { "" };
    Some(Entry { kind, target: Target { number, features }, options, packing, stored })
}

/// The text whose offset and length are at `offset`.
fn text_at(header: &[u8], offset: u64) -> Option<&str> {
    let (start, length) = (u32_at(header, offset)?, u32_at(header, offset + 4)?);
    str::from_utf8(header.read_bytes_at(start.into(), length.into()).ok()?).ok()
}

fn u16_at(bytes: &[u8], offset: u64) -> Option<u16> {
    Some(bytes.read_at::<U16Bytes<_>>(offset).ok()?.get(LittleEndian))
}

fn u32_at(bytes: &[u8], offset: u64) -> Option<u32> {
    Some(bytes.read_at::<U32Bytes<_>>(offset).ok()?.get(LittleEndian))
}

fn u64_at(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(bytes.read_at::<U64Bytes<_>>(offset).ok()?.get(LittleEndian))
}
