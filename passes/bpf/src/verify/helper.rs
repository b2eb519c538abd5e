//! The helpers that a probe may call: Linux's below 500, bpftime's below 600, and then ours.

use std::ops::RangeInclusive;

use smcc_abi::maps::Kind;

use super::decode::assign;
use super::number::Number;
use super::path::{Path, Use};
use super::refusal::Reason;
use super::state::{Cell, Region};
use crate::code::{Collective, Helper, Instruction, Operand, Place, Register, Special, Triple};
use crate::limits::TEXT_BYTES;
use crate::printk::{PRINTED, PRINTED_VALUE_BYTES};

const LOOKUP: i32 = 1;
const UPDATE: i32 = 2;
const DELETE: i32 = 3;
const KERNEL_TIME: i32 = 5;
pub const PRINTK: i32 = 6;
const PROCESS: i32 = 14;
const EVENT_OUTPUT: i32 = 25;
const RING_OUTPUT: i32 = 130;
/// libbpf's `bpf_printk` calls this for more than three numbers.
const VPRINTK: i32 = 177;
pub const PUTS: i32 = 501;
const GLOBAL_TIMER: i32 = 502;
const BLOCK_INDEX: i32 = 503;
const BLOCK_SIZE: i32 = 504;
const THREAD_INDEX: i32 = 505;
const FENCE: i32 = 506;
const END_THREAD: i32 = 507;
const GRID_SIZE: i32 = 508;
const SM: i32 = 509;
const WARP: i32 = 510;
const LANE: i32 = 511;
const BALLOT: i32 = 600;
const MATCH: i32 = 601;
const MAX: i32 = 602;

/// The registers that a helper reads.
pub fn arguments(helper: i32) -> RangeInclusive<u32> {
    1..=match helper {
        PUTS | BALLOT | MATCH | MAX => 1,
        LOOKUP | DELETE => 2,
        RING_OUTPUT | BLOCK_INDEX | BLOCK_SIZE | THREAD_INDEX | GRID_SIZE => 3,
        UPDATE => 4,
        PRINTK | EVENT_OUTPUT => 5,
        _ => 0,
    }
}

/// The register in which a helper is given its map, if it takes one.
pub fn map_argument(helper: i32) -> u32 {
    if helper == EVENT_OUTPUT { 2 } else { 1 }
}

impl Path<'_> {
    pub fn call(&mut self, number: i32, result: Register) -> Result<Instruction, Reason> {
        let [first, second, third, fourth, fifth] =
            [1, 2, 3, 4, 5].map(|it| Register(result.0 + it));
        let helper = match number {
            LOOKUP => {
                let (map, key) = self.key(first, second, "look up in")?;
                Helper::Lookup { map, key }
            }
            UPDATE => {
                let (map, key) = self.key_to_change(first, second, "update")?;
                let value = self.read(third, self.environment.maps[map].value_bytes)?;
                Helper::Update { map, key, value, flags: fourth }
            }
            DELETE => {
                let (map, key) = self.key_to_change(first, second, "delete from")?;
                Helper::Delete { map, key }
            }
            EVENT_OUTPUT => self.output(second, fourth, fifth)?,
            RING_OUTPUT => self.output(first, second, third)?,
            PRINTK => {
                let (least, greatest) = self.bounds(second);
                let text = self.read(first, greatest)?;
                self.print(text, least, [third, fourth, fifth].map(Operand::Register))?
            }
            PUTS => {
                let access = self.check(first, 0, 1, Use::Copy)?;
                let size = self.get(first).region().map_or(0, |it| self.size(it));
                self.print(access.place, size - access.greatest, [Operand::Constant(0); 3])?
            }
            PROCESS => {
                // Each process has maps of its own, so they need not be told apart.
                self.set(result, self.symbols.value(Number::exactly(0)));
                return Ok(assign(result, Operand::Constant(0)));
            }
            KERNEL_TIME | GLOBAL_TIMER => Helper::Read(Special::Nanoseconds),
            SM => Helper::Read(Special::Sm),
            WARP => Helper::Read(Special::Warp),
            LANE => Helper::Read(Special::Lane),
            BLOCK_INDEX => self.three(Triple::BlockIndex, [first, second, third])?,
            BLOCK_SIZE => self.three(Triple::BlockSize, [first, second, third])?,
            THREAD_INDEX => self.three(Triple::ThreadIndex, [first, second, third])?,
            GRID_SIZE => self.three(Triple::GridSize, [first, second, third])?,
            BALLOT => Helper::Warp(Collective::Ballot, first),
            MATCH => Helper::Warp(Collective::Match, first),
            MAX => Helper::Warp(Collective::Max, first),
            FENCE => Helper::Fence,
            END_THREAD if self.environment.may_end_threads => Helper::EndThread,
            END_THREAD => return Err(Reason::EndsThread),
            VPRINTK => return Err(Reason::LongPrint),
            _ => return Err(Reason::UnknownHelper(number)),
        };
        match helper {
            Helper::Lookup { map, .. } => {
                self.point(result, Region::Value(map), 0, self.symbols.fresh());
            }
            Helper::Read(Special::Lane) => {
                self.set(result, self.symbols.value(Number::between((0, 31))));
            }
            _ => drop(self.state.cells.remove(&Cell::Register(result))),
        }
        Ok(Instruction::Call { helper, result })
    }

    fn named(&mut self, map: Register) -> Result<usize, Reason> {
        match self.get(map).region() {
            Some(Region::Map(index)) => Ok(index),
            _ => Err(Reason::NoMap),
        }
    }

    fn read(&mut self, base: Register, bytes: u32) -> Result<Place, Reason> {
        Ok(self.check(base, 0, bytes, Use::Copy)?.place)
    }

    /// The least and the greatest that a length can be.
    fn bounds(&mut self, length: Register) -> (u32, u32) {
        let (least, greatest) = self.get(length).plain(self.symbols).number.wide.bounds(false);
        [least, greatest].map(|it| it.try_into().unwrap_or(u32::MAX)).into()
    }

    fn key(
        &mut self,
        map: Register,
        key: Register,
        verb: &'static str,
    ) -> Result<(usize, Place), Reason> {
        let map = self.named(map)?;
        self.map(map, verb, |it| it != Kind::Ring)?;
        Ok((map, self.read(key, self.environment.maps[map].key_bytes)?))
    }

    fn key_to_change(
        &mut self,
        map: Register,
        key: Register,
        verb: &'static str,
    ) -> Result<(usize, Place), Reason> {
        let (map, key) = self.key(map, key, verb)?;
        if self.environment.read_only.contains(&map) {
            return Err(Reason::ReadOnly(format!("`{}`", self.environment.maps[map].name)));
        }
        Ok((map, key))
    }

    fn output(
        &mut self,
        map: Register,
        record: Register,
        bytes: Register,
    ) -> Result<Helper, Reason> {
        let map = self.named(map)?;
        self.map(map, "output to", |it| it == Kind::Ring)?;
        let (greatest, ring) = (self.bounds(bytes).1, &self.environment.maps[map]);
        let record = self.read(record, greatest)?;
        if greatest > ring.value_bytes {
            let (map, room) = (ring.name.clone(), ring.value_bytes);
            return Err(Reason::LongRecord { map, bytes: greatest, room });
        }
        self.findings.record(map, greatest);
        Ok(Helper::Output { map, record, bytes })
    }

    fn print(&mut self, text: Place, bytes: u32, values: [Operand; 3]) -> Result<Helper, Reason> {
        let maps = self.environment.maps;
        let map = maps.iter().position(|it| it.name == PRINTED).ok_or(Reason::NoMap)?;
        let bytes = bytes.min(TEXT_BYTES);
        self.findings.record(map, PRINTED_VALUE_BYTES + bytes);
        Ok(Helper::Print { map, text, bytes, values })
    }

    fn three(&mut self, triple: Triple, bases: [Register; 3]) -> Result<Helper, Reason> {
        let [x, y, z] = bases.map(|it| self.store(it, 0, 8, self.symbols.value(Number::any())));
        Ok(Helper::ReadThree(triple, [x?, y?, z?]))
    }
}
