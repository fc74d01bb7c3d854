//! Factorisations of one float64 matrix, stored by rows. This is the only file that calls `faer`,
//! which is slow to compile: it uses one element type and few entry points.

use crate::base::room::{self, CollectLarge};
use crate::base::{Result, ensure, error};
use crate::engine::parallel_chunks;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::lu::partial_pivoting::factor as lu;
use faer::linalg::qr::no_pivoting::factor as qr;
use faer::linalg::svd::{self, ComputeSvdVectors};
use faer::linalg::{householder, triangular_solve};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{ColMut, Conj, MatMut, MatRef, Par, diag::DiagMut};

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

pub fn transposed(a: &[f64], rows: usize, columns: usize) -> Vec<f64> {
    let mut result = room::filled(0.0, a.len());
    // A cache line of the result at a time.
    for first in (0..rows).step_by(8) {
        for (j, line) in result.chunks_exact_mut(rows).enumerate() {
            (first..rows.min(first + 8)).for_each(|i| line[i] = a[i * columns + j]);
        }
    }
    result
}

pub fn set_identity(a: &mut [f64], columns: usize) {
    a.fill(0.0);
    a.iter_mut().step_by(columns + 1).for_each(|one| *one = 1.0);
}

fn clear_upper(a: &mut [f64], n: usize) {
    a.chunks_mut(n).enumerate().for_each(|(i, row)| row[i + 1..].fill(0.0));
}

/// Divides by a power of two, which it returns, so that no square overflows in an iteration.
/// `None` if an element is not finite: no iteration may see that.
fn normalize(a: &mut [f64]) -> Option<f64> {
    let largest = a.iter().try_fold(0.0, |most, x| x.is_finite().then(|| x.abs().max(most)))?;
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
    vector.iter().fold(0.0_f64, |best, &x| if x.abs() > best.abs() { x } else { best }).signum()
}

/// Replaces a symmetric matrix, of which the lower triangle is read, by its lower factor.
pub fn cholesky(a: &mut [f64], n: usize) -> Result<()> {
    let size = llt::cholesky_in_place_scratch::<f64>(n, Par::Seq, Default::default());
    let mut by_columns = transposed(a, n, n);
    llt::cholesky_in_place(
        matrix_mut(&mut by_columns, n, n).transpose_mut(),
        Default::default(),
        Par::Seq,
        MemStack::new(&mut workspace(size)?),
        Default::default(),
    )
    .map_err(|_| error!("the matrix is not positive definite"))?;
    a.copy_from_slice(&transposed(&by_columns, n, n));
    clear_upper(a, n);
    Ok(())
}

fn substitute(triangle: MatRef<f64>, lower: bool, x: MatMut<f64>) {
    let (triangle, x) = match lower {
        true => (triangle, x),
        false => (triangle.reverse_rows_and_cols(), x.reverse_rows_mut()),
    };
    triangular_solve::solve_lower_triangular_in_place(triangle, x, Par::Seq);
}

/// Each column of a solution is a problem of its own, so threads share them out. `solve` is told the
/// number of the first column that it is given.
fn in_parts(x: &mut [f64], n: usize, solve: &(dyn Fn(usize, MatMut<f64>) + Sync)) {
    const TOGETHER: usize = 128;
    let columns = x.len() / n;
    let (mut rest, mut parts) = (matrix_mut(x, n, columns), Vec::new());
    while rest.ncols() > TOGETHER {
        let (part, later) = rest.split_at_col_mut(TOGETHER);
        rest = later;
        room::push(&mut parts, part);
    }
    if parts.is_empty() {
        return solve(0, rest);
    }
    room::push(&mut parts, rest);
    parallel_chunks(&mut parts, 1, n * n * TOGETHER / 8, |index, part| {
        solve(index * TOGETHER, part[0].rb_mut())
    });
}

/// Multiplies `x`, which has `n` rows, by the inverse of a triangle of `a`.
pub fn solve_triangular(a: &[f64], n: usize, lower: bool, x: &mut [f64]) {
    in_parts(x, n, &|_, x| substitute(matrix(a, n, n), lower, x));
}

/// The inverse of the matrix whose Cholesky factor is the lower triangle of `factor`.
pub fn invert_from_cholesky(factor: &[f64], n: usize, inverse: &mut [f64]) -> Result<()> {
    ensure!(factor.iter().step_by(n + 1).all(|&x| x != 0.0), "the matrix is singular");
    set_identity(inverse, n);
    // The rows above a column's one start as zeros, and end as a mirror image.
    in_parts(inverse, n, &|first, x| {
        let (corner, mut x) = (matrix(factor, n, n).get(first.., first..), x.get_mut(first.., ..));
        substitute(corner, true, x.rb_mut());
        substitute(corner.transpose(), false, x);
    });
    for first in (0..n).step_by(8) {
        (0..n.min(first + 8)).for_each(|j| {
            (first.max(j + 1)..n.min(first + 8))
                .for_each(|i| inverse[j * n + i] = inverse[i * n + j])
        });
    }
    Ok(())
}

/// The LU factorisation of a matrix that is not singular.
pub struct Lu {
    by_columns: Vec<f64>,
    /// For each row of the factors, the row of the matrix.
    rows: Vec<usize>,
    /// Of the permutation.
    pub sign: f64,
}

impl Lu {
    /// `None` if the matrix is singular.
    pub fn of(a: &[f64], n: usize) -> Result<Option<Self>> {
        let (mut by_columns, mut rows) = (transposed(a, n, n), vec![0; n]);
        let size = lu::lu_in_place_scratch::<usize, f64>(n, n, Par::Seq, Default::default());
        let swaps = lu::lu_in_place(
            matrix_mut(&mut by_columns, n, n).transpose_mut(),
            &mut rows,
            &mut vec![0; n],
            Par::Seq,
            MemStack::new(&mut workspace(size)?),
            Default::default(),
        )
        .0
        .transposition_count;
        if a.iter().any(|x| x.is_nan()) {
            by_columns.fill(f64::NAN);
        }
        let factors = Self { by_columns, rows, sign: if swaps % 2 == 0 { 1.0 } else { -1.0 } };
        let is_regular = factors.pivots().all(|pivot| pivot != 0.0);
        Ok(is_regular.then_some(factors))
    }

    pub fn pivots(&self) -> impl Iterator<Item = f64> {
        self.by_columns.iter().copied().step_by(self.rows.len() + 1)
    }

    /// Sets `x` to the matrix's inverse times `b`.
    pub fn solve(&self, b: &[f64], x: &mut [f64]) {
        let (n, columns) = (self.rows.len(), b.len() / self.rows.len());
        for (target, &row) in x.chunks_mut(columns).zip(&self.rows) {
            target.copy_from_slice(&b[row * columns..][..columns]);
        }
        in_parts(x, n, &|_, x| self.substitute(x, 0));
    }

    pub fn invert(&self, inverse: &mut [f64]) {
        let n = self.rows.len();
        set_identity(inverse, n);
        in_parts(inverse, n, &|first, x| self.substitute(x, first));
        let mut unsorted = smallvec::SmallVec::<[f64; 16]>::from_elem(0.0, n);
        for row in inverse.chunks_mut(n) {
            unsorted.copy_from_slice(row);
            self.rows.iter().zip(&unsorted).for_each(|(&column, &x)| row[column] = x);
        }
    }

    /// Divides by both factors. So many of the first rows of `x` are zeros.
    fn substitute(&self, mut x: MatMut<f64>, zeros: usize) {
        let factors = matrix(&self.by_columns, x.nrows(), x.nrows()).transpose();
        let (corner, rest) = (factors.get(zeros.., zeros..), x.rb_mut().get_mut(zeros.., ..));
        triangular_solve::solve_unit_lower_triangular_in_place(corner, rest, Par::Seq);
        substitute(factors, false, x);
    }
}

/// `a = l q` for `m` rows and `n >= m` columns, with LAPACK's signs.
pub fn lq(a: &[f64], [m, n]: [usize; 2], q: &mut [f64], l: &mut [f64]) -> Result<()> {
    let mut a = room::copy_of(a);
    let Some(scale) = normalize(&mut a) else { return fill_with_nan([q, l]) };
    let block = qr::recommended_block_size::<f64>(n, m);
    let size = qr::qr_in_place_scratch::<f64>(n, m, block, Par::Seq, Default::default()).or(
        householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<f64>(
            n, block, m,
        ),
    );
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
    householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
        reflectors.rb(),
        coefficients.rb(),
        Conj::No,
        matrix_mut(q, m, n).transpose_mut(),
        Par::Seq,
        stack,
    );
    l.chunks_mut(m).zip(a.chunks(n)).for_each(|(to, from)| to.copy_from_slice(&from[..m]));
    clear_upper(l, m);
    multiply(l, scale);
    Ok(())
}

/// The ascending eigenvalues of the symmetric matrix with the lower triangle of `a`. Unless
/// `vectors` is empty it gets an eigenvector per row, whose largest element is positive.
pub fn symmetric_eigen(a: &[f64], values: &mut [f64], vectors: &mut [f64]) -> Result<()> {
    let (mut a, n, wanted) = (room::copy_of(a), values.len(), !vectors.is_empty());
    clear_upper(&mut a, n);
    let Some(scale) = normalize(&mut a) else { return fill_with_nan([values, vectors]) };
    let compute = if wanted { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let size = evd::self_adjoint_evd_scratch::<f64>(n, compute, Par::Seq, Default::default());
    evd::self_adjoint_evd(
        matrix(&a, n, n),
        diagonal_mut(values),
        wanted.then(|| matrix_mut(vectors, n, n).transpose_mut()),
        Par::Seq,
        MemStack::new(&mut workspace(size)?),
        Default::default(),
    )
    .map_err(|_| error!("the eigenvalues did not converge"))?;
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
