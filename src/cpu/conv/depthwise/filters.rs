//! The order in which the depthwise kernels keep weights and their gradients.

use crate::base::math::LONG_SUM;
use crate::base::{Layout, Result};
use crate::cpu::gemm::flush_subnormals;
use crate::cpu::memory::Block;
use crate::cpu::view::Ptr;
use crate::cpu::{View, simd};

/// It is `[blocks, patterns, kernel rows, kernel columns, lanes]`. A block is a vector of channels.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub channels: usize,
    /// The channels in a group, and so the number of patterns.
    pub group: usize,
    pub kernel: [usize; 2],
}

impl Order {
    /// For weights `[groups, O / groups, C / groups, kernel...]`, if the kernels take those.
    pub fn of(shape: &[usize]) -> Option<Self> {
        let &[groups, filters, group, rows, columns] = shape else { return None };
        let order = Self { channels: groups * group, group, kernel: [rows, columns] };
        let is_narrow =
            group.is_power_of_two() && group <= simd::isa().lanes() && order.fills_vectors();
        (groups > 1 && filters == group && (group == 1 || is_narrow) && rows * columns <= LONG_SUM)
            .then_some(order)
    }

    pub fn fills_vectors(&self) -> bool {
        self.channels >= simd::isa().lanes()
    }

    /// The last block overlaps the one before it, so that it is whole.
    #[inline(always)]
    pub fn first_channel(&self, block: usize, lanes: usize) -> usize {
        (block * lanes).min(self.channels.saturating_sub(lanes))
    }

    pub fn len(&self) -> usize {
        self.channels.next_multiple_of(simd::isa().lanes())
            * self.group
            * self.kernel[0]
            * self.kernel[1]
    }

    /// Calls `visit` with each weight's index in this order and its offset in `weights`.
    pub fn for_each_weight(&self, weights: &Layout, mut visit: impl FnMut(usize, isize)) {
        let (lanes, [rows, columns]) = (simd::isa().lanes(), self.kernel);
        let &[of_group, of_filter, of_channel, of_row, of_column] = &weights.strides[..] else {
            unreachable!("the order was made for five axes")
        };
        let (bits, mask) = (self.group.ilog2(), self.group - 1);
        for block in 0..self.channels.div_ceil(lanes) {
            for pattern in 0..self.group {
                for lane in 0..lanes.min(self.channels) {
                    let channel = self.first_channel(block, lanes) + lane;
                    let first = (channel >> bits) as isize * of_group
                        + ((channel ^ pattern) & mask) as isize * of_filter
                        + (channel & mask) as isize * of_channel;
                    let mut index = (block * self.group + pattern) * rows * columns * lanes + lane;
                    for row in 0..rows as isize {
                        for column in 0..columns as isize {
                            visit(index, first + row * of_row + column * of_column);
                            index += lanes;
                        }
                    }
                }
            }
        }
    }
}

pub struct Filters {
    values: Block,
    pub(super) order: Order,
}

impl Filters {
    /// Whether the kernels take weights `[groups, O / groups, C / groups, kernel...]` of this shape.
    pub fn suit(shape: &[usize]) -> bool {
        Order::of(shape).is_some()
    }

    /// The weights are float32, with any strides.
    pub fn new(weights: View) -> Result<Self> {
        let order = Order::of(weights.shape()).expect("the weights suit the kernels");
        let (filters, from) =
            (Self { values: Block::floats(order.len())?, order }, weights.ptr::<f32>());
        // SAFETY: the block is that long, and nothing else has it yet.
        let values = unsafe { filters.start().slice_mut(order.len()) };
        values.fill(0.0);
        // SAFETY: it is given the offset of a weight.
        let weight = |at| unsafe { *from.offset(at).get() };
        order.for_each_weight(weights.layout(), |index, at| values[index] = weight(at));
        flush_subnormals(values);
        Ok(filters)
    }

    pub fn byte_len(&self) -> usize {
        self.order.len() * size_of::<f32>()
    }

    pub(super) fn start(&self) -> Ptr<f32> {
        Ptr(self.values.as_ptr())
    }
}
