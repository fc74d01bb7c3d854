//! Sorting. NaN is larger than every number.

mod ties;

use super::Tensor;
use crate::base::{DType, Element, Result, Shape, room};
use crate::engine::parallel_chunks;

impl Tensor {
    /// For each line along the last axis of this plain tensor, the int64 positions of the `count`
    /// elements that come first.
    pub fn order(&self, count: usize, ascending: bool) -> Result<Self> {
        let (mut shape, last) = (Shape::from(self.shape()), self.rank() - 1);
        if self.is_on_gpu() {
            return Ok(self.order_on_gpu(ascending)?.narrow(last, 0, count));
        }
        let len = std::mem::replace(&mut shape[last], count);
        let order = self.scratch(&shape, DType::I64)?;
        let flip = if ascending { 0 } else { u64::MAX };
        let wide = |key: u64, i: usize| u128::from(key ^ flip) << 64 | i as u128;
        let position = |packed: u128| ((packed >> 64) as u64, packed as i64);
        match self.dtype.compute_type() {
            DType::F32 if u32::try_from(len).is_ok() => {
                let pack = |value, i| (u64::from(narrow_float_key(value)) ^ flip) << 32 | i as u64;
                order_lines(self, &order, pack, |packed| (packed >> 32, i64::from(packed as u32)))
            }
            DType::I64 => {
                let pack = |value: i64, i| wide(value as u64 ^ 1 << 63, i);
                order_lines(self, &order, pack, position)
            }
            _ => order_lines(self, &order, |value, i| wide(float_key(value), i), position),
        }?;
        Ok(order)
    }
}

/// An integer that orders as the number does. Both zeros give one, and NaN the largest.
#[inline(always)]
fn float_key(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    let all_if_negative = (bits as i64 >> 63) as u64;
    if value.is_nan() { u64::MAX } else { bits ^ (all_if_negative | 1 << 63) }
}

/// `float_key` in half the width.
#[inline(always)]
fn narrow_float_key(value: f32) -> u32 {
    let bits = (value + 0.0).to_bits();
    let all_if_negative = (bits as i32 >> 31) as u32;
    if value.is_nan() { u32::MAX } else { bits ^ (all_if_negative | 1 << 31) }
}

/// Leaves the `count` smallest items in `kept`, in order. Candidates are thinned out in batches,
/// after which most items of a long line are dismissed with one comparison.
fn keep_smallest<T: Ord + Copy>(items: impl Iterator<Item = T>, count: usize, kept: &mut Vec<T>) {
    let thin_out = |kept: &mut Vec<T>| {
        let largest = *kept.select_nth_unstable(count - 1).1;
        kept.truncate(count);
        largest
    };
    let mut bound = None;
    kept.clear();
    for item in items {
        if bound.is_none_or(|bound| item < bound) {
            room::push(kept, item);
            if kept.len() == 2 * count + 4 {
                bound = Some(thin_out(kept));
            }
        }
    }
    if kept.len() > count {
        thin_out(kept);
    }
    kept.sort_unstable();
}

/// Writes the positions of the first elements of each line. `pack` joins an element and its position
/// into one integer, which sorts fastest; `unpack` gives the key and the position back.
fn order_lines<T: Element, Packed: Ord + Copy>(
    lines: &Tensor,
    order: &Tensor,
    pack: impl Fn(T, usize) -> Packed + Sync,
    unpack: impl Fn(Packed) -> (u64, i64) + Sync,
) -> Result<()> {
    let [len, count] = [lines, order].map(|array| array.shape()[array.rank() - 1]);
    let (values, per_chunk) = (lines.read::<T>()?, 1024usize.div_ceil(len));
    let values = &*values;
    order.write::<i64>(|order| {
        parallel_chunks(order, per_chunk * count, per_chunk * line_cost(len), |chunk, order| {
            let mut packed = Vec::new();
            let lines = values[chunk * per_chunk * len..].chunks(len);
            for (line, order) in lines.zip(order.chunks_mut(count)) {
                let items = line.iter().enumerate().map(|(i, &value)| pack(value, i));
                keep_smallest(items.clone(), count + 1, &mut packed);
                let key = |item| unpack(item).0;
                if packed.windows(2).any(|pair| key(pair[0]) == key(pair[1])) {
                    packed.clear();
                    room::extend(&mut packed, items);
                    ties::order(&mut packed, count, &key);
                }
                order.iter_mut().zip(&packed).for_each(|(slot, &item)| *slot = unpack(item).1);
            }
        });
        Ok(())
    })
}

/// That of putting a line of this length in order, in simple element operations.
pub fn line_cost(len: usize) -> usize {
    len.saturating_mul(16)
}
