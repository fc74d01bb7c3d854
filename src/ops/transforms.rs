//! The Fourier transform and the count sketch, both along the last axis. A complex number is its
//! real part followed by its imaginary part.

use super::index::{Selection, TakeMode};
use super::prelude::*;
use crate::base::room;
use crate::engine::parallel_chunks;
use rustfft::{FftDirection, FftPlanner, num_complex::Complex};

params! {
    struct FourierParams {
        /// Has no effect.
        compute_size: i32 = "128",
    }
}

params! {
    struct SketchParams {
        /// The size of the last axis of the result.
        out_dim: i32,
        /// Has no effect.
        processing_batch_size: i32 = "32",
    }
}

/// The extents before the last, and the last, if the rank is known.
fn lines_of(shape: &PartialShape) -> Result<Option<(Dims, i64)>> {
    let Some(mut dims) = shape.dims() else { return Ok(None) };
    let last = dims.pop().ok_or_else(|| error!("the array must have at least one dimension"))?;
    Ok(Some((dims, last)))
}

/// Infers both ways between lines of real numbers and lines of as many complex ones.
fn link_lines(real: &mut PartialShape, complex: &mut PartialShape) -> Result<()> {
    if let Some((lines, len)) = lines_of(real)? {
        complex.merge(&[&lines[..], &[product(&[len, 2])]].concat())?;
    }
    let Some((lines, len)) = lines_of(complex)? else { return Ok(()) };
    ensure!(len == UNKNOWN || len % 2 == 0, "{len} numbers are no whole complex numbers");
    real.merge(&[&lines[..], &[if len == UNKNOWN { UNKNOWN } else { len / 2 }]].concat())
}

/// Forward from real numbers, or else back to the real parts. Every dtype is computed in float64.
fn fourier(direction: FftDirection, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    let (last, is_forward) = (x.rank() - 1, direction == FftDirection::Forward);
    let (real, interleaved) = if is_forward { (x, out) } else { (out, x) };
    let (len, numbers) = (real.shape()[last], x.scratch(interleaved.shape(), DType::F64)?);
    let real_parts = numbers.with_layout(numbers.layout().slice(last, 0, len, 2));
    if is_forward {
        numbers.fill(0.0)?;
    }
    if is_forward { &real_parts } else { &numbers }.assign(x)?;
    // The planner aborts if it lacks memory. Its tables for a prime length are the largest.
    room::ask_ahead::<Complex<f64>>(10 * len);
    let (plan, chunk_len) =
        (FftPlanner::new().plan_fft(len, direction), len * 4096usize.div_ceil(len));
    numbers.update::<f64>(|numbers| {
        let numbers: &mut [Complex<f64>] = bytemuck::cast_slice_mut(numbers);
        parallel_chunks(numbers, chunk_len, chunk_len * 32, |_, lines| {
            let mut scratch = room::filled(Complex::ZERO, plan.get_inplace_scratch_len());
            plan.process_with_scratch(lines, &mut scratch);
        });
        Ok(())
    })?;
    out.assign(if is_forward { &numbers } else { &real_parts })
}

/// Each direction is the transpose of the other.
fn fourier_op(op: Op<FourierParams>, direction: FftDirection, other: &'static str) -> OpDef {
    op.types(infer::same_float_type)
        .cost(|inputs, _| inputs[0].len().saturating_mul(32))
        .gradient(move |_, b| {
            b.set(0, b.op(other, &[b.head(0)], &[])?);
            Ok(())
        })
        .compute(move |_, call| fourier(direction, call))
}

fn sketch_shapes(
    p: &SketchParams,
    inputs: &mut [PartialShape],
    outputs: &mut [PartialShape],
) -> Result<()> {
    ensure!(p.out_dim > 0, "out_dim must be positive, not {}", p.out_dim);
    let Some((lines, len)) = lines_of(&inputs[0])? else { return Ok(()) };
    inputs[1..].iter_mut().try_for_each(|hash| hash.merge(&[1, len]))?;
    outputs[0].merge(&[&lines[..], &[p.out_dim.into()]].concat())
}

fn buckets(rank: usize) -> Selection {
    Selection::Slices(rank - 1, TakeMode::Raise)
}

fn sketch(_: &SketchParams, call: &Call) -> Result<()> {
    let (x, out) = (&call.inputs[0], &call.outputs[0]);
    if x.len() == 0 {
        return out.fill(0.0);
    }
    let signed = x.scratch(x.shape(), x.dtype().compute_type())?;
    signed.zip(Binary::Mul, x, &call.inputs[2].select(0, 0))?;
    buckets(x.rank()).add_up(out, &signed, &call.inputs[1])
}

/// The hashes are constants, and get none.
fn sketch_gradient(_: &SketchParams, b: &Backward) -> Result<()> {
    let shape = b.input(0).shape();
    let signs = b.input(2).reshape(&shape[shape.len() - 1..]);
    b.set(0, buckets(shape.len()).gathered(b.head(0), b.input(1), &shape) * signs);
    Ok(())
}

pub fn ops() -> Vec<OpDef> {
    vec![
        fourier_op(
            Op::new("_contrib_fft", "The Fourier transform of real lines, as interleaved parts.")
                .shapes(|_, inputs, outputs| link_lines(&mut inputs[0], &mut outputs[0])),
            FftDirection::Forward,
            "_contrib_ifft",
        ),
        fourier_op(
            Op::new(
                "_contrib_ifft",
                "The real part of the inverse of fft, times the length of a line.",
            )
            .shapes(|_, inputs, outputs| link_lines(&mut outputs[0], &mut inputs[0])),
            FftDirection::Inverse,
            "_contrib_fft",
        ),
        Op::new(
            "_contrib_count_sketch",
            "Adds element i of each line, times s[i], to element h[i].",
        )
        .inputs(&["data", "h", "s"])
        .shapes(sketch_shapes)
        .types(infer::same_float_type)
        .gradient(sketch_gradient)
        .compute(sketch),
    ]
}
