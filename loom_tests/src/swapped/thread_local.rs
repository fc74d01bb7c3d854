//! Stands in for `thread_local!`, whose values all of loom's threads would share.

use std::cell::{Cell, RefCell};

macro_rules! thread_local {
    ($(static $name:ident: $type:ty = $initial:expr);* $(;)?) => {$(
        static $name: $crate::thread_local::Local<$type> = {
            loom::thread_local!(static KEY: $type = $initial);
            $crate::thread_local::Local(&KEY)
        };
    )*};
}

pub struct Local<T: 'static>(pub &'static loom::thread::LocalKey<T>);

impl<T> std::ops::Deref for Local<T> {
    type Target = loom::thread::LocalKey<T>;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl<T: Copy> Local<Cell<T>> {
    pub fn get(&self) -> T {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }
}

impl<T> Local<RefCell<T>> {
    pub fn set(&self, value: T) {
        self.replace(value);
    }

    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }

    pub fn with_borrow<R>(&self, body: impl FnOnce(&T) -> R) -> R {
        self.0.with(|cell| body(&cell.borrow()))
    }

    pub fn with_borrow_mut<R>(&self, body: impl FnOnce(&mut T) -> R) -> R {
        self.0.with(|cell| body(&mut cell.borrow_mut()))
    }
}
