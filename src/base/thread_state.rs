//! The mode flags of the calling thread. Each setter returns the previous value.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

thread_local! {
    static TRAINING: Cell<bool> = const { Cell::new(false) };
    static RECORDING: Cell<bool> = const { Cell::new(false) };
    static NUMPY_SHAPE: Cell<bool> = const { Cell::new(false) };
    static BULK_SIZE: Cell<i32> = const { Cell::new(0) };
}

static NUMPY_SHAPE_EVERYWHERE: AtomicBool = AtomicBool::new(false);

/// The discriminants are the codes of the C ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumpyShape {
    Off = 0,
    ThisThread = 1,
    AllThreads = 2,
}

pub fn is_training() -> bool {
    TRAINING.get()
}

pub fn set_training(on: bool) -> bool {
    TRAINING.replace(on)
}

pub fn is_recording() -> bool {
    RECORDING.get()
}

pub fn set_recording(on: bool) -> bool {
    RECORDING.replace(on)
}

/// The value is only remembered: small tasks run inline, so there is nothing to gain by bulking.
pub fn set_bulk_size(size: i32) -> i32 {
    BULK_SIZE.replace(size)
}

pub fn numpy_shape_scope() -> NumpyShape {
    match (NUMPY_SHAPE_EVERYWHERE.load(Relaxed), NUMPY_SHAPE.get()) {
        (true, _) => NumpyShape::AllThreads,
        (false, true) => NumpyShape::ThisThread,
        (false, false) => NumpyShape::Off,
    }
}

/// Whether rank 0 and extent 0 are real, rather than spellings of "unknown".
pub fn is_numpy_shape() -> bool {
    numpy_shape_scope() != NumpyShape::Off
}

pub fn set_numpy_shape(scope: NumpyShape) -> bool {
    let previous = is_numpy_shape();
    NUMPY_SHAPE.set(scope != NumpyShape::Off);
    if scope != NumpyShape::ThisThread {
        NUMPY_SHAPE_EVERYWHERE.store(scope == NumpyShape::AllThreads, Relaxed);
    }
    previous
}
