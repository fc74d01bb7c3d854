//! What an `NDArrayHandle` points at.

use super::Array;
use crate::base::shape::show;
use crate::base::sync::Mutex;
use crate::base::{Result, bail, ensure, error};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// What to do with a gradient.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GradRequest {
    #[default]
    Null,
    Write,
    Add,
}

impl GradRequest {
    pub fn from_code(code: u32) -> Result<Self> {
        match code {
            0 => Ok(Self::Null),
            1 | 2 => Ok(Self::Write),
            3 => Ok(Self::Add),
            _ => bail!("unknown gradient request {code}"),
        }
    }

    pub fn from_name(name: &str) -> Result<Self> {
        match name {
            "null" => Ok(Self::Null),
            "write" => Ok(Self::Write),
            "add" => Ok(Self::Add),
            _ => bail!("unknown gradient request '{name}': expected null, write or add"),
        }
    }
}

/// The mark of an array whose gradient is wanted.
struct Variable {
    gradient: Option<Array>,
    /// The frontend's note that the gradient has not been used yet.
    fresh: AtomicBool,
}

/// An array, or a placeholder that the first operator to write it turns into one.
#[derive(Default)]
pub struct NDArray {
    array: OnceLock<Array>,
    variable: Mutex<Option<Arc<Variable>>>,
}

impl From<Array> for NDArray {
    fn from(array: Array) -> Self {
        Self { array: array.into(), variable: Mutex::default() }
    }
}

impl From<Option<Array>> for NDArray {
    fn from(array: Option<Array>) -> Self {
        array.map(Self::from).unwrap_or_default()
    }
}

impl Clone for NDArray {
    fn clone(&self) -> Self {
        Self { array: self.array.clone(), variable: Mutex::new(self.variable.lock().clone()) }
    }
}

impl NDArray {
    pub fn get(&self) -> Option<&Array> {
        self.array.get()
    }

    pub fn array(&self) -> Result<&Array> {
        self.get()
            .ok_or_else(|| error!("the NDArray is an empty placeholder: nothing was written to it"))
    }

    /// Has no effect unless this is a placeholder.
    pub fn fill_placeholder(&self, array: &Array) {
        self.array.get_or_init(|| array.clone());
    }

    pub fn mark_variable(&self, gradient: Option<&Array>) -> Result<()> {
        if let (Some(array), Some(gradient)) = (self.get(), gradient) {
            let (shape, expected) = (gradient.shape(), array.shape());
            ensure!(
                shape == expected,
                "a gradient of shape {} for an array of shape {}",
                show(shape),
                show(expected)
            );
        }
        let variable = Variable { gradient: gradient.cloned(), fresh: AtomicBool::new(false) };
        *self.variable.lock() = Some(Arc::new(variable));
        Ok(())
    }

    pub fn gradient(&self) -> Option<Array> {
        self.variable.lock().as_ref()?.gradient.clone()
    }

    pub fn is_gradient_fresh(&self) -> bool {
        self.variable.lock().as_ref().is_some_and(|variable| variable.fresh.load(Relaxed))
    }

    pub fn set_gradient_fresh(&self, fresh: bool) -> Result<()> {
        let variable = self.variable.lock().clone();
        variable
            .ok_or_else(|| error!("the NDArray has not been marked as a variable"))?
            .fresh
            .store(fresh, Relaxed);
        Ok(())
    }
}
