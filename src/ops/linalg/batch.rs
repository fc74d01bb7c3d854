//! Running a host routine on each matrix of a batch.

use crate::base::sync::Mutex;
use crate::engine::parallel_chunks;
use crate::ops::prelude::*;

/// The rows and columns of each matrix.
pub fn extents(x: &Tensor) -> [usize; 2] {
    [x.shape()[x.rank() - 2], x.shape()[x.rank() - 1]]
}

pub fn batch_of(x: &Tensor) -> &[usize] {
    &x.shape()[..x.rank() - 2]
}

pub fn transposed_if(condition: bool, x: &Tensor) -> Tensor {
    if condition { x.move_axis(x.rank() - 1, x.rank() - 2) } else { x.clone() }
}

/// The matrices along one batch axis.
pub fn stacked(x: &Tensor) -> Result<Tensor> {
    let [rows, columns] = extents(x);
    x.reshape(&[batch_of(x).iter().product(), rows, columns])
}

type Routine<'a, T> = dyn Fn(&[&[T]], [&mut [T]; 3]) -> Result<()> + Sync + 'a;

/// Calls `routine` for each matrix of the first input, in parallel, with its share of each input
/// and of up to three outputs, as `T`. The shares of absent outputs are empty. Of several
/// errors, the first matrix's is returned.
pub fn for_each_matrix<T: Element>(
    inputs: &[Tensor],
    outputs: &[Tensor],
    routine: &Routine<T>,
) -> Result<()> {
    let count: usize = batch_of(&inputs[0]).iter().product();
    if outputs.iter().all(|output| output.len() == 0) {
        return Ok(());
    }
    let held = inputs.iter().map(Tensor::read::<T>).collect::<Result<Vec<_>>>()?;
    let values: Vec<&[T]> = held.iter().map(|values| &**values).collect();
    let lens = [0, 1, 2].map(|i| outputs.get(i).map_or(0, |output| output.len() / count));
    let record_len: usize = lens.iter().sum();
    let [rows, columns] = extents(&inputs[0]);
    let cost = (rows * columns + record_len).saturating_mul(rows.min(columns) + 16);
    let records = inputs[0].scratch(&[count, record_len], T::DTYPE)?;
    let failures = Mutex::new(None);
    records.write(|records| {
        parallel_chunks(records, record_len, cost, |index, record| {
            let share = |all: &&'_ [T]| all.len() / count;
            let given: smallvec::SmallVec<[_; 2]> =
                values.iter().map(|all| &all[index * share(all)..][..share(all)]).collect();
            let (first, rest) = record.split_at_mut(lens[0]);
            let (second, third) = rest.split_at_mut(lens[1]);
            if let Err(error) = routine(&given, [first, second, third]) {
                let mut earliest = failures.lock();
                if earliest.as_ref().is_none_or(|&(other, _)| index < other) {
                    *earliest = Some((index, error));
                }
            }
        });
        Ok(())
    })?;
    if let Some((index, error)) = failures.lock().take() {
        return Err(if count > 1 { error.within(format_args!("matrix {index}")) } else { error });
    }
    let mut start = 0;
    for (output, len) in outputs.iter().zip(lens).filter(|(_, len)| *len > 0) {
        output.assign(&records.narrow(1, start, len).reshape(output.shape())?)?;
        start += len;
    }
    Ok(())
}
