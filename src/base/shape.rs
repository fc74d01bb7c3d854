//! Shapes of arrays, and the partly known shapes that inference works on.

use super::layout::copy_of;
use super::{DType, Result, ensure, error};
use smallvec::SmallVec;
use std::fmt;

pub type Shape = SmallVec<[usize; 5]>;

/// What is fully known about a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub shape: Shape,
    pub dtype: DType,
}

impl Signature {
    pub fn new(shape: &[usize], dtype: DType) -> Self {
        Self { shape: copy_of(shape), dtype }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {}", self.dtype, show(&self.shape))
    }
}

/// Prints a shape the way the original does: `[2,3]`.
pub fn show<T: fmt::Display>(dims: &[T]) -> String {
    format!("[{}]", dims.iter().map(T::to_string).collect::<Vec<_>>().join(","))
}

/// Twice NumPy's own limit, since some gradients split every axis in two.
const MAX_RANK: usize = 128;

/// For a shape that comes from outside, or that an operator gives.
pub fn check_rank(rank: usize) -> Result<()> {
    ensure!(rank <= MAX_RANK, "a shape has {rank} dimensions, and the limit is {MAX_RANK}");
    Ok(())
}

/// The number of elements. Fails for a shape whose strides could overflow, even an empty one.
pub fn element_count(shape: &[usize]) -> Result<usize> {
    const LIMIT: usize = isize::MAX as usize / 16;
    let bound = shape.iter().try_fold(1usize, |count, &dim| count.checked_mul(dim.max(1)));
    ensure!(bound.is_some_and(|n| n <= LIMIT), "an array of shape {} is too large", show(shape));
    Ok(shape.iter().product())
}

pub fn byte_count(shape: &[usize], dtype: DType) -> Result<usize> {
    Ok(element_count(shape)? * dtype.size())
}

/// The shape of an array that a caller describes.
pub fn shape_from(dims: &[i64]) -> Result<Shape> {
    check_rank(dims.len())?;
    PartialShape::new(dims).to_shape().ok_or_else(|| error!("invalid shape {}", show(dims)))
}

/// Resolves an axis that may count from the end.
pub fn resolve_axis(axis: impl Into<i64>, rank: usize) -> Result<usize> {
    let (axis, signed_rank) = (axis.into(), rank as i64);
    let in_range = (-signed_rank..signed_rank).contains(&axis);
    ensure!(in_range, "axis {axis} is out of range for an array of {rank} dimensions");
    Ok(axis.rem_euclid(signed_rank) as usize)
}

pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Shape> {
    axes.iter().map(|&axis| resolve_axis(axis, rank)).collect()
}

/// An extent that inference has not found yet.
pub const UNKNOWN: i64 = -1;

pub type Dims = SmallVec<[i64; 5]>;

/// The product of extents, or `UNKNOWN` if one is. It saturates, and allocation then refuses it.
pub fn product(dims: &[i64]) -> i64 {
    if dims.contains(&UNKNOWN) { UNKNOWN } else { dims.iter().fold(1, |a, &b| a.saturating_mul(b)) }
}

/// A shape whose rank, or some of whose extents, may be unknown. It always follows NumPy rules:
/// rank 0 and extent 0 are real. Legacy spellings are converted at the edges.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct PartialShape(Option<Dims>);

/// Inference is mostly this, and `SmallVec` clones element by element.
impl Clone for PartialShape {
    fn clone(&self) -> Self {
        Self(self.dims())
    }
}

impl PartialShape {
    pub fn new(dims: &[i64]) -> Self {
        Self(Some(copy_of(dims)))
    }

    pub fn of(shape: &[usize]) -> Self {
        Self(Some(shape.iter().map(|&dim| dim as i64).collect()))
    }

    /// Reads a shape that a caller wrote. Outside NumPy mode, rank 0 and extent 0 mean unknown.
    pub fn from_caller(dims: &[i64], numpy_mode: bool) -> Result<Self> {
        check_rank(dims.len())?;
        ensure!(dims.iter().all(|&dim| dim >= UNKNOWN), "invalid shape {}", show(dims));
        Ok(match dims {
            _ if numpy_mode => Self::new(dims),
            [] => Self(None),
            _ => Self(Some(dims.iter().map(|&dim| if dim == 0 { UNKNOWN } else { dim }).collect())),
        })
    }

    /// The extents, if the rank is known.
    pub fn dims(&self) -> Option<Dims> {
        self.0.as_deref().map(copy_of)
    }

    pub fn rank(&self) -> Option<usize> {
        self.0.as_ref().map(|dims| dims.len())
    }

    /// The extents, if all are known.
    pub fn known_dims(&self) -> Option<Dims> {
        self.dims().filter(|dims| !dims.contains(&UNKNOWN))
    }

    pub fn is_known(&self) -> bool {
        self.0.as_ref().is_some_and(|dims| !dims.contains(&UNKNOWN))
    }

    pub fn to_shape(&self) -> Option<Shape> {
        self.0.as_ref()?.iter().map(|&dim| usize::try_from(dim).ok()).collect()
    }

    /// Adds what `dims` knows. Fails if the two disagree.
    pub fn merge(&mut self, dims: &[i64]) -> Result<()> {
        check_rank(dims.len())?;
        ensure!(dims.iter().all(|&dim| dim >= UNKNOWN), "invalid shape {}", show(dims));
        let Some(mine) = &mut self.0 else {
            *self = Self::new(dims);
            return Ok(());
        };
        let agree = |(&a, &b): (&i64, &i64)| a == b || a == UNKNOWN || b == UNKNOWN;
        if mine.len() != dims.len() || !mine.iter().zip(dims).all(agree) {
            let (mine, dims) = (show(mine), show(dims));
            return Err(error!("Shape inconsistent, provided {mine}, inferred {dims}"));
        }
        mine.iter_mut().zip(dims).for_each(|(mine, &other)| *mine = other.max(*mine));
        Ok(())
    }

    pub fn merge_from(&mut self, other: &Self) -> Result<()> {
        other.0.as_ref().map_or(Ok(()), |dims| self.merge(dims))
    }
}

impl fmt::Display for PartialShape {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.as_ref().map_or("None".into(), |dims| show(dims)))
    }
}

/// The shape that two shapes broadcast to. Extents may be unknown.
pub fn broadcast(a: &[i64], b: &[i64]) -> Result<Dims> {
    let rank = a.len().max(b.len());
    let at = |dims: &[i64], i: usize| (i + dims.len()).checked_sub(rank).map_or(1, |i| dims[i]);
    let extent = |i| match (at(a, i), at(b, i)) {
        (1, other) | (other, 1) | (UNKNOWN, other) | (other, UNKNOWN) => Ok(other),
        (x, y) if x == y => Ok(x),
        _ => Err(error!(
            "operands could not be broadcast together with shapes {} {}",
            show(a),
            show(b)
        )),
    };
    (0..rank).map(extent).collect()
}

/// Resolves the codes of `reshape` against `source`: 0 keeps an extent, -1 is inferred, -2 keeps
/// the rest, -3 joins two, and -4 splits one into the next two codes.
pub fn resolve_reshape(source: &[i64], codes: &[i64], reverse: bool) -> Result<Dims> {
    let mismatch =
        || error!("cannot reshape an array of shape {} to {}", show(source), show(codes));
    let ordered = |dims: &[i64]| -> Dims {
        if reverse { dims.iter().rev().copied().collect() } else { dims.into() }
    };
    let (mut rest, mut remaining_codes) = (ordered(source).into_iter(), ordered(codes).into_iter());
    let (mut result, mut inferred) = (Dims::new(), None);
    while let Some(code) = remaining_codes.next() {
        let mut take = || rest.next().ok_or_else(mismatch);
        match code {
            0 => result.push(take()?),
            -1 => {
                ensure!(inferred.replace(result.len()).is_none(), "only one extent can be -1");
                result.push(1);
                rest.next();
            }
            -2 => result.extend(rest.by_ref()),
            -3 => result.push(product(&[take()?, take()?])),
            -4 => {
                let whole = take()?;
                let other = |part: i64| if whole == UNKNOWN { UNKNOWN } else { whole / part };
                let parts = match (remaining_codes.next(), remaining_codes.next()) {
                    (Some(-1), Some(second @ 1..)) => [other(second), second],
                    (Some(first @ 1..), Some(-1)) => [first, other(first)],
                    (Some(first @ 1..), Some(second @ 1..)) => [first, second],
                    _ => return Err(mismatch()),
                };
                if whole != UNKNOWN && product(&parts) != whole {
                    return Err(mismatch());
                }
                result.extend(parts);
            }
            1.. => {
                result.push(code);
                rest.next();
            }
            _ => return Err(mismatch()),
        }
    }
    if let Some(position) = inferred {
        result[position] = match (product(source), product(&result)) {
            (UNKNOWN, _) | (_, UNKNOWN) => UNKNOWN,
            (_, 0) => return Err(mismatch()),
            (total, others) => total / others,
        };
    }
    Ok(ordered(&result))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reshape_codes() {
        let resolve = |codes: &[i64], reverse| resolve_reshape(&[2, 3, 4], codes, reverse);
        assert_eq!(resolve(&[0, -1], false).unwrap()[..], [2, 12]);
        assert_eq!(resolve(&[-1, 0], true).unwrap()[..], [6, 4]);
        assert_eq!(resolve(&[-3, -2], false).unwrap()[..], [6, 4]);
        assert_eq!(resolve(&[0, 0, -4, -1, 2], false).unwrap()[..], [2, 3, 2, 2]);
        assert_eq!(resolve(&[5, -1], false).unwrap()[..], [5, 4]);
        for bad in [&[-1, -1][..], &[0, 0, 0, 0], &[-4, 3, 1], &[-4, 0, -1], &[-5]] {
            assert!(resolve(bad, false).is_err(), "{bad:?}");
        }
    }

    #[test]
    fn merging_fills_gaps_and_refuses_conflicts() {
        let mut shape = PartialShape::new(&[2, UNKNOWN]);
        shape.merge(&[UNKNOWN, 0]).unwrap();
        assert_eq!(shape, PartialShape::new(&[2, 0]));
        assert!(shape.merge(&[2, 1]).is_err());
        assert!(shape.merge(&[2]).is_err());
    }

    #[test]
    fn an_empty_shape_can_still_be_too_large() {
        assert!(element_count(&[1 << 40, 0, 1 << 40]).is_err());
        assert_eq!(element_count(&[1 << 40, 0]).unwrap(), 0);
    }
}
