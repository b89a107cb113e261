mod pair;
mod pump;
mod settings;
mod traffic;
