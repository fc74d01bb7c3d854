//! What a rank and rank 0 say to each other: a kind, a number and perhaps an array.

use crate::base::{Context, DType, Result, Storage, error};
use crate::kvstore::dist::collectives::vector_of;
use crate::kvstore::dist::mpi::Link;
use crate::kvstore::dist::patience::Patience;
use crate::runtime::Array;
use crate::tensor::sparse::{Sparse, items_shape};
use crate::tensor::{Stored, Tensor};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The first three have a key's number, and get an answer.
    Push,
    Pull,
    /// Its array lists the rows.
    PullRows,
    /// Its number counts the waits that the rank has begun.
    Waiting,
    Leaving,
    Answer,
    /// An answer whose array is the text of an error.
    Refusal,
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Push,
        Self::Pull,
        Self::PullRows,
        Self::Waiting,
        Self::Leaving,
        Self::Answer,
        Self::Refusal,
    ];
}

/// The kind and the number; the array's storage type or -1, its dtype, its rank and its number of items.
const HEADER_LEN: usize = 6;

pub struct Message {
    pub kind: Kind,
    pub number: i64,
    pub array: Option<Array>,
}

/// A message that is ready to send: copies in host memory, which nothing else can change.
pub struct Packed(Vec<Tensor>);

impl Packed {
    pub fn send(&self, link: &Link, patience: &mut Patience) -> Result<()> {
        self.0.iter().try_for_each(|part| link.send(part, Some(patience)))
    }
}

fn host_copy(tensor: &Tensor) -> Result<Tensor> {
    let copy = Tensor::empty(tensor.shape(), tensor.dtype(), Context::CPU)?;
    copy.assign(tensor).map(|()| copy)
}

impl Message {
    /// Waits for the array, and gives its error.
    pub fn pack(&self) -> Result<Packed> {
        let (mut header, mut parts) = ([self.kind as i64, self.number, -1, 0, 0, 0], Vec::new());
        if let Some(array) = &self.array {
            parts.push(vector_of(&Vec::from_iter(
                array.shape().iter().map(|&extent| extent as i64),
            ))?);
            array.read_stored(|stored| {
                let values = match stored {
                    Stored::Dense(tensor) => tensor.clone(),
                    Stored::Sparse(_) => {
                        let (keys, items) = stored.sparse()?.items()?;
                        header[5] = keys.len() as i64;
                        parts.push(vector_of(&keys)?);
                        items
                    }
                };
                host_copy(&values).map(|copy| parts.push(copy))
            })?;
            header[2..5].copy_from_slice(&[
                array.storage().code().into(),
                array.dtype().code().into(),
                array.shape().len() as i64,
            ]);
        }
        parts.insert(0, vector_of(&header)?);
        Ok(Packed(parts))
    }

    /// `patience` limits the wait for the message to begin.
    pub fn receive(link: &Link, patience: Option<&mut Patience>) -> Result<Self> {
        let next = |shape: &[usize], dtype, patience: Option<&mut Patience>| {
            let tensor = Tensor::empty(shape, dtype, Context::CPU)?;
            link.receive(&tensor, patience).map(|()| tensor)
        };
        let header = next(&[HEADER_LEN], DType::I64, patience)?.read::<i64>()?;
        let [kind, number, storage, dtype, rank, count] = header[..] else { unreachable!() };
        let kind = *Kind::ALL
            .get(kind as usize)
            .ok_or_else(|| error!("the ranks run different builds"))?;
        if storage < 0 {
            return Ok(Self { kind, number, array: None });
        }
        let mut patience = Patience::new("the end of an exchange");
        let mut next = |shape: &[usize], dtype| next(shape, dtype, Some(&mut patience));
        let extents = next(&[rank as usize], DType::I64)?.read::<i64>()?;
        let (shape, dtype) =
            (crate::base::shape::shape_from(&extents)?, DType::from_code(dtype as i32)?);
        let array = match Storage::from_code(storage as i32)? {
            Storage::Dense => Array::new(next(&shape, dtype)?),
            storage => {
                let keys = next(&[count as usize], DType::I64)?.read::<i64>()?;
                let items = next(&items_shape(storage, &shape, keys.len()), dtype)?;
                Array::from_sparse(Sparse::from_items(storage, &shape, &keys, items)?)?
            }
        };
        Ok(Self { kind, number, array: Some(array) })
    }
}
