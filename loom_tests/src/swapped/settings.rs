//! Stands in for `base::settings`: the environment must not change what is explored.

pub fn get<T>(_name: &str) -> Option<T> {
    None
}

pub fn warn(message: &str) {
    panic!("the library warned: {message}");
}
