//! The passes, and their order. Each returns how many changes it has made, and none asks which kind
//! of device it compiles for.

mod attention;
mod bands;
mod borders;
mod chains;
mod concats;
mod constants;
mod gates;
mod hoist;
mod layout;
pub mod memory;
mod outputs;
mod post_ops;
mod primitives;
mod recipes;
mod recompute;
pub mod repeats;
mod slices;
mod unused;
pub mod views;

use super::Compiler;
use super::ir::{Kind, Program};
use super::tiled::Tiling;
use crate::tensor::backend::Target;
use std::sync::Arc;

/// Is shown the name of a pass, its number of changes and the program that it has left.
pub type Observer<'a> = dyn FnMut(&'static str, usize, &Program) + 'a;

pub struct Pipeline<'a, 'b> {
    pub target: Target,
    pub optimizes: bool,
    pub observe: &'a mut Observer<'b>,
}

impl Pipeline<'_, '_> {
    fn run(
        &mut self,
        name: &'static str,
        program: &mut Program,
        pass: impl FnOnce(&mut Program) -> usize,
    ) -> usize {
        let changes = pass(program);
        (self.observe)(name, changes, program);
        changes
    }

    /// The passes that see the forward and the backward instructions together. They come after the
    /// gradients, since a loss layer that is used twice also counts twice.
    pub fn share_work(&mut self, program: &mut Program, compiler: &Compiler, only_infers: bool) {
        self.run("repeats", program, |program| repeats::run(program, &compiler.first_equal));
        if self.optimizes && !only_infers {
            self.run("gates", program, gates::run);
            self.run("recompute", program, |program| {
                recompute::run(program, compiler.options.recomputes)
            });
        }
    }

    pub fn compile_forward(&mut self, program: &mut Program, only_infers: bool) {
        self.run("unused", program, unused::run);
        if self.optimizes {
            self.run("recipes", program, recipes::run);
            self.run("primitives", program, primitives::run);
            self.fuse(program);
            let cache = self.target.cache_bytes.filter(|_| only_infers);
            if cache.is_some() && self.run("borders", program, borders::run) > 0 {
                self.run("chains", program, chains::run);
            }
            self.lay_out(program);
            self.run("hoist", program, hoist::run);
            if let Some(cache) = cache {
                self.run("slices", program, |program| slices::run(program, cache));
            }
            self.place_values(program, cache);
        } else {
            memory::mark_last_uses(program);
        }
    }

    /// A pass that writes a state cannot be fused, since fusing moves reads.
    pub fn compile_backward(&mut self, program: &mut Program, may_fuse: bool) {
        self.run("unused", program, unused::run);
        if self.optimizes {
            self.run("primitives", program, primitives::run);
            if may_fuse {
                self.fuse(program);
            }
            self.lay_out(program);
            self.run("outputs", program, outputs::run);
        }
        // One block for all its values would lie beside all that the forward pass has kept.
        self.run("last uses", program, memory::mark_last_uses);
    }

    fn lay_out(&mut self, program: &mut Program) {
        let target = self.target;
        self.run("layout", program, |program| layout::run(program, target));
    }

    fn fuse(&mut self, program: &mut Program) {
        let removed_views = self.run("views", program, views::run);
        if self.run("constants", program, constants::run) + removed_views > 0 {
            self.run("unused", program, unused::run);
        }
        self.run("attention", program, attention::run);
        // First the steps that a kernel can do in registers, and then whole formulas.
        self.run("post-operations", program, post_ops::run);
        if self.run("chains", program, chains::run) > 0 {
            self.run("post-operations", program, post_ops::run);
        }
    }

    fn place_values(&mut self, program: &mut Program, cache: Option<usize>) {
        for instruction in &mut program.instructions {
            if let Kind::Tiled(tiled) = &mut instruction.kind
                && let Tiling::Slices { .. } = tiled.tiling
            {
                self.place_values(&mut Arc::make_mut(tiled).body, cache);
            }
        }
        if let Some(cache) = cache {
            self.run("bands", program, |program| bands::run(program, cache));
        }
        self.run("outputs", program, outputs::run);
        self.run("concatenations", program, concats::run);
        self.run("last uses", program, memory::mark_last_uses);
        self.run("scratch", program, memory::share_one_block);
    }
}
