//! Launches a program's own CUDA kernel as an engine task.

use super::Array;
use crate::base::{Context, DType, Result, ensure};
use crate::engine::{self, Access, Demand, Work};
use crate::tensor::gpu::{self, Device, Geometry, UserModule};
use std::sync::Arc;

pub struct Parameter {
    pub dtype: DType,
    pub is_array: bool,
    pub is_const: bool,
}

pub enum Argument {
    Array(Array),
    /// In the low bytes.
    Number(u64),
}

pub struct UserKernel {
    module: Arc<UserModule>,
    name: String,
    pub parameters: Vec<Parameter>,
}

impl UserKernel {
    pub fn new(module: Arc<UserModule>, name: &str, parameters: Vec<Parameter>) -> Result<Self> {
        module.check_has(name)?;
        Ok(Self { module, name: name.into(), parameters })
    }

    pub fn launch(
        &self,
        context: Context,
        geometry: Geometry,
        arguments: Vec<Argument>,
    ) -> Result<()> {
        let (device, mut reads, mut writes) = (Device::get(context.id)?, Vec::new(), Vec::new());
        for (index, (argument, parameter)) in arguments.iter().zip(&self.parameters).enumerate() {
            let Argument::Array(array) = argument else { continue };
            let (found, expected) =
                ((array.dense_tensor()?.dtype(), array.context()), (parameter.dtype, context));
            ensure!(
                found == expected,
                "argument {index} of {} must be {} on {context}, but is {} on {}",
                self.name,
                expected.0,
                found.0,
                found.1
            );
            if parameter.is_const { &mut reads } else { &mut writes }.push(array.var());
        }
        let access = Access::new(reads, writes);
        let task = Launch {
            module: self.module.clone(),
            name: self.name.clone(),
            device,
            geometry,
            arguments,
        };
        engine::push(access, Demand::default(), task)
    }
}

struct Launch {
    module: Arc<UserModule>,
    name: String,
    device: &'static Device,
    geometry: Geometry,
    arguments: Vec<Argument>,
}

impl Work for Launch {
    fn run(&mut self) -> Result<()> {
        let word = |argument: &Argument| match argument {
            Argument::Array(array) => array.tensor().gpu_address(),
            Argument::Number(bits) => *bits,
        };
        let words: Vec<_> = self.arguments.iter().map(word).collect();
        let launch = || self.module.launch(self.device, &self.name, self.geometry, &words);
        gpu::within_operator("a CudaKernel", launch).map_err(|error| error.within(&self.name))?;
        if engine::is_naive() {
            self.device.synchronize()?;
        }
        for (index, argument) in self.arguments.iter().enumerate() {
            let is_whole =
                !matches!(argument, Argument::Array(array) if !array.tensor().has_whole_guards());
            ensure!(is_whole, "{}: memory was written outside argument {index}", self.name);
        }
        Ok(())
    }
}
