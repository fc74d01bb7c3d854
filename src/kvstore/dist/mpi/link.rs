//! Messages between two ranks, which any thread may exchange.

use super::library::Handle;
use super::{Communicator, Library, address_to_write};
use crate::base::Result;
use crate::base::fork_gate::step_outside;
use crate::kvstore::dist::patience::Patience;
use crate::tensor::Tensor;
use std::ffi::c_int;

const LONGEST_MESSAGE: usize = 1 << 30;
/// Every MPI has so many tags.
const TAGS: i64 = 1 << 15;

/// Every tensor that it is given is plain and in host memory, and has one size on both sides.
#[derive(Clone, Copy)]
pub struct Link {
    library: &'static Library,
    communicator: Handle,
    peer: c_int,
    tag: c_int,
}

impl Communicator {
    pub fn link(&self) -> Link {
        Link { library: self.library, communicator: self.handle, peer: 0, tag: 0 }
    }
}

impl Link {
    /// The link of one store to that rank.
    pub fn to(self, rank: usize, store: i64) -> Self {
        Self { peer: rank as c_int, tag: (store % TAGS) as c_int, ..self }
    }

    pub fn send(&self, tensor: &Tensor, patience: Option<&mut Patience>) -> Result<()> {
        self.transfer(true, tensor, patience)
    }

    pub fn receive(&self, tensor: &Tensor, patience: Option<&mut Patience>) -> Result<()> {
        self.transfer(false, tensor, patience)
    }

    /// The other rank may need a thread that is about to fork, so this waits outside the gate.
    fn transfer(
        &self,
        sends: bool,
        tensor: &Tensor,
        mut patience: Option<&mut Patience>,
    ) -> Result<()> {
        let Self { library, communicator, peer, tag } = *self;
        let (start, address) = match sends {
            true => (library.isend, tensor.bytes().as_ptr().cast_mut()),
            false => (library.irecv, address_to_write(tensor)),
        };
        (0..tensor.byte_len()).step_by(LONGEST_MESSAGE).try_for_each(|offset| {
            let count = LONGEST_MESSAGE.min(tensor.byte_len() - offset) as c_int;
            // SAFETY: that part lies inside the tensor, which `complete` keeps alive.
            let begin = |request: &mut Handle| unsafe {
                start(address.add(offset), count, library.byte, peer, tag, communicator, request)
            };
            step_outside(|| library.complete(&[tensor], patience.as_deref_mut(), begin))
        })
    }
}
