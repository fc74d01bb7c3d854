//! Orthogonal factorisations of one float64 matrix, stored by rows. They come from `faer`, which is
//! slow to compile, so this file uses one element type and few entry points.

use crate::base::room::{self, CollectLarge};
use crate::base::{Result, ensure, error};
use crate::engine::try_parallel_each;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::householder;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Auto, ColMut, Conj, MatMut, MatRef, Par, diag::DiagMut};

fn matrix(values: &[f64], rows: usize, columns: usize) -> MatRef<'_, f64> {
    MatRef::from_row_major_slice(values, rows, columns)
}

fn matrix_mut(values: &mut [f64], rows: usize, columns: usize) -> MatMut<'_, f64> {
    MatMut::from_row_major_slice_mut(values, rows, columns)
}

fn diagonal_mut(values: &mut [f64]) -> DiagMut<'_, f64> {
    ColMut::from_slice_mut(values).as_diagonal_mut()
}

fn workspace(size: StackReq) -> Result<MemBuffer> {
    MemBuffer::try_new(size).map_err(|_| error!("out of memory for a factorisation"))
}

fn transposed(a: &[f64], rows: usize, columns: usize) -> Vec<f64> {
    let mut result = room::filled(0.0, a.len());
    // A cache line of the result at a time.
    for first in (0..rows).step_by(8) {
        for (j, line) in result.chunks_exact_mut(rows).enumerate() {
            (first..rows.min(first + 8)).for_each(|i| line[i] = a[i * columns + j]);
        }
    }
    result
}

fn set_identity(a: &mut [f64], columns: usize) {
    a.fill(0.0);
    a.iter_mut().step_by(columns + 1).for_each(|one| *one = 1.0);
}

fn clear_upper(a: &mut [f64], n: usize) {
    a.chunks_mut(n).enumerate().for_each(|(i, row)| row[i + 1..].fill(0.0));
}

/// Divides by a power of two, which it returns, so that no square overflows in an iteration.
/// `None` if an element is not finite: no iteration may see that.
fn normalize(a: &mut [f64]) -> Option<f64> {
    // Magnitudes are in the order of their bits, with infinity and NaN last.
    let largest = a.iter().map(|x| x.abs().to_bits()).max().map_or(0.0, f64::from_bits);
    largest.is_finite().then_some(())?;
    let exponent = libm::frexp(largest).1.clamp(-1000, 1000);
    let inverse = libm::ldexp(1.0, -exponent);
    a.iter_mut().for_each(|x| *x *= inverse);
    Some(inverse.recip())
}

fn multiply(values: &mut [f64], factor: f64) {
    values.iter_mut().for_each(|x| *x *= factor);
}

fn fill_with_nan<const N: usize>(results: [&mut [f64]; N]) -> Result<()> {
    results.into_iter().for_each(|result| result.fill(f64::NAN));
    Ok(())
}

/// The sign of the first element of the greatest magnitude.
fn leading_sign(vector: &[f64]) -> f64 {
    let largest = vector.iter().map(|x| x.abs().to_bits()).max();
    vector.iter().find(|x| Some(x.abs().to_bits()) == largest).map_or(1.0, |x| x.signum())
}

/// Applies Householder reflections to the end of each row, which threads share out. With
/// `is_identity` the rows are those of the identity, which the later reflections leave alone.
fn reflect_rows(
    (rows, row_len): (&mut [f64], usize),
    reflectors: MatRef<f64>,
    coefficients: MatRef<f64>,
    is_identity: bool,
) -> Result<()> {
    const MIN_TOGETHER: usize = 48;
    let (len, block) = (reflectors.nrows(), coefficients.nrows());
    let together = MIN_TOGETHER.next_multiple_of(block);
    // The last rows may take longest, so they go first.
    try_parallel_each(rows.chunks_mut(together * row_len).enumerate().rev(), |(index, rows)| {
        let count = rows.len() / row_len;
        let used = if is_identity { *index * together + count } else { reflectors.ncols() };
        let size = householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<f64>(
            len, block, count,
        );
        householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
            reflectors.get(.., ..used),
            coefficients.get(.., ..used),
            Conj::No,
            matrix_mut(rows, count, row_len).transpose_mut().get_mut(row_len - len.., ..),
            Par::Seq,
            MemStack::new(&mut workspace(size)?),
        );
        Ok(())
    })
}

/// `a = l q` for `m` rows and `n >= m` columns, with LAPACK's signs.
pub fn lq(a: &[f64], [m, n]: [usize; 2], q: &mut [f64], l: &mut [f64]) -> Result<()> {
    let mut a = room::copy_of(a);
    let Some(scale) = normalize(&mut a) else { return fill_with_nan([q, l]) };
    let block = qr::recommended_block_size::<f64>(n, m);
    let size = qr::qr_in_place_scratch::<f64>(n, m, block, Par::Seq, Default::default());
    let (mut memory, mut coefficients) = (workspace(size)?, room::filled(0.0, block * m));
    let stack = MemStack::new(&mut memory);
    let mut reflectors = matrix_mut(&mut a, m, n).transpose_mut();
    let mut coefficients = matrix_mut(&mut coefficients, m, block).transpose_mut();
    qr::qr_in_place(
        reflectors.rb_mut(),
        coefficients.rb_mut(),
        Par::Seq,
        stack,
        Default::default(),
    );
    set_identity(q, n);
    reflect_rows((q, n), reflectors.rb(), coefficients.rb(), true)?;
    l.chunks_mut(m).zip(a.chunks(n)).for_each(|(to, from)| to.copy_from_slice(&from[..m]));
    clear_upper(l, m);
    multiply(l, scale);
    Ok(())
}

/// The ascending eigenvalues of the symmetric matrix with the lower triangle of `a`. Unless
/// `vectors` is empty it gets an eigenvector per row, whose largest element is positive.
pub fn symmetric_eigen(a: &[f64], values: &mut [f64], vectors: &mut [f64]) -> Result<()> {
    let (n, wanted) = (values.len(), !vectors.is_empty());
    let mut a = transposed(a, n, n);
    a.chunks_mut(n).enumerate().for_each(|(i, column)| column[..i].fill(0.0));
    let Some(scale) = normalize(&mut a) else { return fill_with_nan([values, vectors]) };
    let mut tuning: evd::SelfAdjointEvdParams = Auto::<f64>::auto();
    // Dividing the problem further is faster than `faer` assumes.
    tuning.recursion_threshold = 64;
    let compute = if wanted { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let mut memory =
        workspace(evd::self_adjoint_evd_scratch::<f64>(n, compute, Par::Seq, tuning.into()))?;
    let (stack, block) = (MemStack::new(&mut memory), qr::recommended_block_size::<f64>(n, n));
    let mut coefficients = room::filled(0.0, block * (n - 1));
    let mut coefficients = matrix_mut(&mut coefficients, n - 1, block).transpose_mut();
    let mut reduced = matrix_mut(&mut a, n, n).transpose_mut();
    evd::tridiag::tridiag_in_place(
        reduced.rb_mut(),
        coefficients.rb_mut(),
        Par::Seq,
        stack,
        Default::default(),
    );
    let below = reduced.rb().get(1.., ..n - 1);
    evd::tridiagonal_self_adjoint_evd(
        reduced.rb().diagonal(),
        below.diagonal(),
        diagonal_mut(values),
        wanted.then(|| matrix_mut(vectors, n, n).transpose_mut()),
        Par::Seq,
        stack,
        tuning.into(),
    )
    .map_err(|_| error!("the eigenvalues did not converge"))?;
    reflect_rows((vectors, n), below, coefficients.rb(), false)?;
    multiply(values, scale);
    vectors.chunks_mut(n).for_each(|vector| multiply(vector, leading_sign(vector)));
    Ok(())
}

/// An order of the rows and columns that makes as much of the matrix upper triangular as it can.
/// Eigenvalues that it isolates are exact, where rounding would scatter them into complex ones.
fn triangular_order(a: &[f64], n: usize) -> Vec<usize> {
    let (mut order, mut open): (Vec<_>, _) = ((0..n).collect(), 0..n);
    loop {
        let is_alone = |place: &usize, [own, other]: [usize; 2]| {
            let i = order[*place];
            order[open.clone()].iter().all(|&j| i == j || a[i * own + j * other] == 0.0)
        };
        if let Some(row) = open.clone().rfind(|place| is_alone(place, [n, 1])) {
            open.end -= 1;
            order.swap(row, open.end);
        } else if let Some(column) = open.clone().find(|place| is_alone(place, [1, n])) {
            order.swap(column, open.start);
            open.start += 1;
        } else {
            return order;
        }
    }
}

/// Back substitution overflows on a long chain of equal eigenvalues. The vector that is left for
/// such a value is the one that `a - value I` shortens most.
fn replace_overflowed_vectors(a: &[f64], values: &[f64], vectors: &mut [f64]) -> Result<()> {
    let n = values.len();
    let (mut solved_for, mut right) = (f64::NAN, Vec::new());
    for (vector, &value) in vectors.chunks_mut(n).zip(values) {
        if vector.iter().map(|x| x.abs()).sum::<f64>().is_finite() {
            continue;
        }
        if value != solved_for {
            let (mut shifted, mut left) = (room::copy_of(a), room::filled(0.0, n * n));
            shifted.iter_mut().step_by(n + 1).for_each(|diagonal| *diagonal -= value);
            (solved_for, right) = (value, room::filled(0.0, n * n));
            svd(&shifted, [n, n], [&mut left, &mut room::filled(0.0, n), &mut right])?;
        }
        vector.copy_from_slice(&right[n * (n - 1)..]);
    }
    Ok(())
}

/// The eigenvalues, which must be real, and unless `vectors` is empty a unit eigenvector per row.
pub fn eigen(a: &[f64], values: &mut [f64], vectors: &mut [f64]) -> Result<()> {
    let (n, wanted) = (values.len(), !vectors.is_empty());
    let order = triangular_order(a, n);
    let mut a = order.iter().flat_map(|i| order.iter().map(move |j| a[i * n + j])).collect_large();
    let Some(scale) = normalize(&mut a) else { return fill_with_nan([values, vectors]) };
    let (yes, no) = (ComputeEigenvectors::Yes, ComputeEigenvectors::No);
    let size = evd::evd_scratch::<f64>(n, no, yes, Par::Seq, Default::default());
    let mut imaginary = vec![0.0; n];
    evd::evd_real(
        matrix(&a, n, n),
        diagonal_mut(values),
        diagonal_mut(&mut imaginary),
        None,
        wanted.then(|| matrix_mut(vectors, n, n).transpose_mut()),
        Par::Seq,
        MemStack::new(&mut workspace(size)?),
        Default::default(),
    )
    .map_err(|_| error!("the eigenvalues did not converge"))?;
    // Rounding can split a repeated real eigenvalue into a complex pair.
    let noise = 16.0 * n as f64 * f64::EPSILON;
    ensure!(imaginary.iter().all(|x| x.abs() <= noise), "complex eigenvalues are not supported");
    replace_overflowed_vectors(&a, values, vectors)?;
    multiply(values, scale);
    for vector in vectors.chunks_mut(n) {
        let reordered = vector.to_vec();
        order.iter().zip(reordered).for_each(|(&i, x)| vector[i] = x);
        let length = vector.iter().fold(0.0, |length: f64, &x| length.hypot(x));
        multiply(vector, leading_sign(vector) / length);
    }
    Ok(())
}

/// `a = u diag(values) v` for `m` rows and `n` columns, with `min(m, n)` descending values. The
/// largest element of each row of `v` is positive. `u` and `v` may both be empty.
pub fn svd(a: &[f64], [m, n]: [usize; 2], [u, values, v]: [&mut [f64]; 3]) -> Result<()> {
    let (mut a, k, wanted) = (room::copy_of(a), values.len(), !u.is_empty());
    let Some(scale) = normalize(&mut a) else { return fill_with_nan([u, values, v]) };
    let compute = if wanted { ComputeSvdVectors::Thin } else { ComputeSvdVectors::No };
    let size = svd::svd_scratch::<f64>(m, n, compute, compute, Par::Seq, Default::default());
    let mut left = room::filled(0.0, u.len());
    svd::svd(
        matrix(&a, m, n),
        diagonal_mut(values),
        wanted.then(|| matrix_mut(&mut left, k, m).transpose_mut()),
        wanted.then(|| matrix_mut(v, k, n).transpose_mut()),
        Par::Seq,
        MemStack::new(&mut workspace(size)?),
        Default::default(),
    )
    .map_err(|_| error!("the singular values did not converge"))?;
    multiply(values, scale);
    if wanted {
        for (left, right) in left.chunks_mut(m).zip(v.chunks_mut(n)) {
            let sign = leading_sign(right);
            multiply(left, sign);
            multiply(right, sign);
        }
        u.copy_from_slice(&transposed(&left, k, m));
    }
    Ok(())
}
