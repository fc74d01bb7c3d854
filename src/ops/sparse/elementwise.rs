//! Routines that line up items and hand them to the dense kernel.

use super::{SparseCall, on_dense_copies};
use crate::base::room::CollectLarge;
use crate::base::{Layout, Result, Storage};
use crate::tensor::sparse::{Sparse, items_shape, union};
use crate::tensor::{Binary, Stored};

pub fn clear(call: &SparseCall) -> Result<()> {
    call.outputs[0].clear()
}

pub fn copy(call: &SparseCall) -> Result<()> {
    call.outputs[0].assign(&call.inputs[0])
}

pub fn on_own_items(call: &SparseCall) -> Result<()> {
    let x = call.inputs[0].sparse()?;
    x.check_sizes()?;
    call.outputs[0].set(x.with_values(call.on_items(std::slice::from_ref(&x.values))?)?)
}

/// The result has the pattern of the first sparse input. A dense one may be broadcast along it.
pub fn on_sparse_side(call: &SparseCall) -> Result<()> {
    let side = usize::from(!call.inputs[0].storage().is_sparse());
    let (own, other) = (call.inputs[side].sparse()?, &call.inputs[1 - side]);
    if own.shape[..] != *call.outputs[0].shape() {
        return on_dense_copies(call);
    }
    let (keys, values) = own.items()?;
    let others = if other.shape() == &own.shape[..] {
        other.at(own.storage, &keys)?
    } else {
        let other = other.dense()?;
        let spread = Layout::plain(other.shape()).broadcast_to(&own.shape)?;
        let positions =
            keys.iter().map(|&key| spread.position(key as usize) as i64).collect_large();
        other.as_items(own.storage)?.take_rows(&positions)?
    };
    let items = if side == 0 { [values, others] } else { [others, values] };
    call.outputs[0].set(Sparse::from_items(own.storage, &own.shape, &keys, call.on_items(&items)?)?)
}

/// Ascending, and each once.
fn union_of_keys(inputs: &[Stored]) -> Result<Vec<i64>> {
    if let [only] = inputs {
        return Ok(only.sparse()?.items()?.0);
    }
    let (left, right) = inputs.split_at(inputs.len() / 2);
    Ok(union(&union_of_keys(left)?, &union_of_keys(right)?))
}

/// For inputs of one sparse type, and a function that makes zero of zeros.
pub fn on_union(call: &SparseCall) -> Result<()> {
    let (storage, keys) = (call.inputs[0].storage(), union_of_keys(call.inputs)?);
    let items = call.inputs.iter().map(|input| input.at(storage, &keys));
    let values = call.on_items(&items.collect::<Result<Vec<_>>>()?)?;
    call.outputs[0].set(Sparse::from_items(storage, call.inputs[0].shape(), &keys, values)?)
}

/// Like `on_union`, without spreading each of many inputs over all the keys.
pub fn sum_of_rows(call: &SparseCall) -> Result<()> {
    let (out, keys) = (&call.outputs[0], union_of_keys(call.inputs)?);
    let values = out.scratch(&items_shape(Storage::RowSparse, out.shape(), keys.len()))?;
    values.fill(0.0)?;
    let sum = Sparse::from_items(Storage::RowSparse, out.shape(), &keys, values)?;
    for input in call.inputs {
        let (keys, addend) = input.sparse()?.items()?;
        let positions = sum.find(&keys)?.0;
        let rows = sum.values.take_rows(&positions)?;
        rows.zip(Binary::Add, &rows, &addend)?;
        sum.values.put_rows(&positions, &rows)?;
    }
    out.set(sum)
}

/// The result is the first input, changed only where the second has items: a lazy optimizer step,
/// or a sum. In place, it touches nothing else of the first input or of the states.
pub fn update(call: &SparseCall) -> Result<()> {
    let (out, storage) = (&call.outputs[0], call.inputs[1].storage());
    if out.storage().is_sparse() && out.storage() != storage {
        return on_dense_copies(call);
    }
    let keys = call.inputs[1].sparse()?.items()?.0;
    let items =
        call.inputs.iter().map(|input| input.at(storage, &keys)).collect::<Result<Vec<_>>>()?;
    let changed = call.on_items(&items)?;
    out.assign(&call.inputs[0])?;
    out.put(storage, &keys, &changed)?;
    let mut states = call.op.written_inputs();
    states.try_for_each(|state| call.inputs[state].put(storage, &keys, &items[state]))
}
