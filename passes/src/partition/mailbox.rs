//! Finds shared memory in which a worker's leader can tell the other threads what it has
//! claimed.
//!
//! Kernels that swizzle their tiles count on dynamic shared memory starting where it does, and a
//! new static variable would move it. So a kernel that has some gets its mailbox at the far end.
//! Other kernels get a static one: naming dynamic shared memory in them makes ptxas move it in
//! originals.

use smcc_abi::companion::Decline;

use crate::analysis::facts::Facts;
use crate::analysis::footprint::Footprint;
use crate::template::emit;

pub(super) enum Mailbox<'m> {
    /// A variable that is as long as it is aligned, so the kernel's own keep that much alignment
    /// when they move. Programs often count on more than they declare.
    Static { bytes: u64 },
    /// After the dynamic shared memory that has these names, wherever the last of them starts.
    Dynamic(Vec<&'m str>),
}

impl<'m> Mailbox<'m> {
    pub fn place(footprint: &Footprint<'m>, facts: Facts) -> Result<Self, Decline> {
        match footprint.room(facts) {
            _ if !footprint.dynamic.is_empty() => Ok(Self::Dynamic(footprint.dynamic.clone())),
            Some(bytes) => Ok(Self::Static { bytes }),
            None => Err(Decline::SharedSpace),
        }
    }

    /// Appends code that sets `%smcc_mailbox`.
    pub fn locate(&self, text: &mut String) {
        match self {
            Self::Static { bytes } => {
                emit!(text, ".shared .align {bytes} .b8 __smcc_box[{bytes}];");
                emit!(text, "mov.u32 \t%smcc_mailbox, __smcc_box;");
            }
            Self::Dynamic(names) => {
                emit!(text, "mov.u32 \t%smcc_mailbox, {};", names[0]);
                for name in &names[1..] {
                    emit!(text, "mov.u32 \t%smcc_a, {name};");
                    emit!(text, "max.u32 \t%smcc_mailbox, %smcc_mailbox, %smcc_a;");
                }
                emit!(text, "ld.param.u32 \t%smcc_a, [__smcc_mailbox];");
                emit!(text, "add.u32 \t%smcc_mailbox, %smcc_mailbox, %smcc_a;");
            }
        }
    }
}
