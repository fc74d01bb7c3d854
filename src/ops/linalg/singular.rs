//! What is calculated from the singular values of matrices of any shape.

use super::batch::{batch_of, extents, for_each_matrix, transposed_if};
use super::factor;
use super::products::multiply;
use crate::ops::prelude::*;
use crate::tensor::reduce::Fold;

/// The descending singular values of each matrix, as one row.
pub fn values(a: &Tensor) -> Result<Tensor> {
    let [m, n] = extents(a);
    let out = [a.scratch(&[batch_of(a), &[1, m.min(n)]].concat(), DType::F64)?];
    for_each_matrix(std::slice::from_ref(a), &out, &|given, [values, ..]| {
        factor::svd(given[0], [m, n], [&mut [], values, &mut []])
    })?;
    Ok(out[0].clone())
}

type Change<'a> = dyn Fn(&mut [f64], &[&[f64]]) + Sync + 'a;

/// Puts each matrix of the first input together again after `change` has been applied to its
/// singular values. `change` also gets the matrix's share of the inputs.
fn recompose(out: &Tensor, inputs: &[Tensor], change: &Change) -> Result<()> {
    let (a, [m, n]) = (&inputs[0], extents(&inputs[0]));
    let scratch = |each: [usize; 2]| a.scratch(&[batch_of(a), &each].concat(), DType::F64);
    let k = m.min(n);
    let factors = [scratch([m, k])?, scratch([k, n])?];
    for_each_matrix(inputs, &factors, &|given, [u, v, _]| {
        let mut values = vec![0.0; k];
        factor::svd(given[0], [m, n], [u, &mut values, v])?;
        change(&mut values, given);
        u.iter_mut().zip(values.iter().cycle()).for_each(|(x, value)| *x *= value);
        Ok(())
    })?;
    out.write_through_plain(DType::F64, |out| multiply(out, &factors[0], &factors[1], 1.0))
}

/// The derivative of the sum, the greatest or the least of each matrix's singular values.
pub fn slopes(out: &Tensor, a: &Tensor, fold: Fold) -> Result<()> {
    recompose(out, std::slice::from_ref(a), &|values, _| {
        let counted = match fold {
            Fold::Max => 0..1,
            Fold::Min => values.len() - 1..values.len(),
            _ => 0..values.len(),
        };
        values.iter_mut().enumerate().for_each(|(i, value)| *value = counted.contains(&i).into());
    })
}

/// Singular values of at most `rcond` times the greatest count as zero.
pub(super) fn pseudo_inverse(out: &Tensor, a: &Tensor, rcond: &Tensor) -> Result<()> {
    let inputs = [a.clone(), rcond.broadcast_to(batch_of(a))?];
    recompose(&transposed_if(true, out), &inputs, &|values, given| {
        let cutoff = given[1][0] * values[0];
        values.iter_mut().for_each(|x| *x = if *x > cutoff.max(0.0) { x.recip() } else { 0.0 });
    })
}
