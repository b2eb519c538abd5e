//! The little that smcc reads from a cubin: each function's machine code and register count.

use std::collections::HashMap;

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol, SymbolIndex};

/// In `.nv.info`, the format of an attribute whose header gives the size of what follows.
const SIZED_FORMAT: u8 = 4;
/// `EIATTR_REGCOUNT`, as cuobjdump calls it: a symbol's index and its number of registers.
const REGISTER_COUNT: u8 = 0x2F;

pub struct Cubin<'a> {
    code: HashMap<&'a str, &'a [u8]>,
    pub registers: HashMap<String, u32>,
}

impl<'a> Cubin<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let file = object::File::parse(bytes)?;
        let mut cubin = Self { code: HashMap::new(), registers: HashMap::new() };
        for section in file.sections() {
            if let Some(function) = section.name()?.strip_prefix(".text.") {
                cubin.code.insert(function, section.data()?);
            }
        }
        let mut info = file.section_by_name(".nv.info").map_or(Ok(&[][..]), |it| it.data())?;
        while let [format, attribute, low, high, ref rest @ ..] = *info {
            let size = if format == SIZED_FORMAT { u16::from_le_bytes([low, high]) } else { 0 };
            let Some((value, rest)) = rest.split_at_checked(size.into()) else { break };
            if let (REGISTER_COUNT, (&[symbol, count], _)) = (attribute, value.as_chunks()) {
                let symbol =
                    file.symbol_by_index(SymbolIndex(u32::from_le_bytes(symbol) as usize))?;
                cubin.registers.insert(symbol.name()?.to_owned(), u32::from_le_bytes(count));
            }
            info = rest;
        }
        Ok(cubin)
    }

    /// Whether `other` has every function of this cubin, byte for byte.
    pub fn code_survives_in(&self, other: &Self) -> bool {
        self.code.iter().all(|(function, code)| other.code.get(function) == Some(code))
    }
}
