//! Bytes at addresses, in regions with nothing between them.

use std::collections::BTreeMap;

/// Where generic addresses show a block's shared memory, and a thread's stack.
pub const SHARED_WINDOW: u64 = 1 << 60;
pub const LOCAL_WINDOW: u64 = 2 << 60;
pub const WINDOW_BYTES: u64 = 1 << 32;
/// From each block of a cluster to the next, in shared addresses. The lowest are a block's own.
pub const PEER_STRIDE: u64 = 1 << 28;
/// What memory holds until it is written.
pub const POISON: u8 = 0xA5;

#[derive(Clone, Default, PartialEq)]
pub struct Memory(BTreeMap<u64, Vec<u8>>);

impl Memory {
    /// Takes the place of any region that starts there.
    pub fn map(&mut self, address: u64, bytes: Vec<u8>) {
        self.0.insert(address, bytes);
    }

    /// Gives an address that does not fit in 32 bits.
    pub fn allocate(&mut self, bytes: Vec<u8>) -> u64 {
        let address = self.0.last_key_value().map_or(0, |it| *it.0) + WINDOW_BYTES;
        self.map(address, bytes);
        address
    }

    pub fn release(&mut self, address: u64) -> Vec<u8> {
        self.0.remove(&address).expect("it is mapped")
    }

    /// From `address` to the end of its region.
    pub fn from(&self, address: u64) -> &[u8] {
        let (start, region) = self.0.range(..=address).next_back().expect("it is mapped");
        &region[(address - start) as usize..]
    }

    pub fn at(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        let (start, region) = self.0.range_mut(..=address).next_back()?;
        region.get_mut((address - start) as usize..)?.get_mut(..bytes)
    }

    pub fn word(&self, address: u64) -> u32 {
        number(&self.from(address)[..4]) as u32
    }

    pub fn set_word(&mut self, address: u64, value: u32) {
        self.write(address, &value.to_le_bytes());
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.at(address, bytes.len()).expect("it is mapped").copy_from_slice(bytes);
    }
}

/// Of up to eight bytes.
pub fn number(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..bytes.len()].copy_from_slice(bytes);
    u64::from_le_bytes(word)
}

pub fn put(bytes: &mut [u8], value: u64) {
    bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
}
