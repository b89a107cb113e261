//! Names the kernel behind a fault.
//!
//! A fault ends the context and all that it knew, so afterwards nothing can be asked or tried again. Only a run that
//! waits for each kernel knows which one it was, and that is too slow to do always. So a schedule's first run does,
//! which catches any fault that depends only on shapes.

use std::sync::LazyLock;

use kernway_device::{Error, Result};

const SYNC_VARIABLE: &str = "KERNWAY_SYNC_KERNELS";
const MOST_NAMES: usize = 8;

/// Whether the user asks for a wait after each launch.
pub fn waits_for_each_kernel() -> bool {
    static WAITS: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os(SYNC_VARIABLE).is_some_and(|value| !value.is_empty() && value != "0"));
    *WAITS
}

/// `launched` has the kernels since the last wait.
pub fn fault<'a>(device: &str, cause: &str, launched: impl Iterator<Item = &'a str>) -> Error {
    let mut names = Vec::new();
    for name in launched {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    let restart = "the device may be unusable until this program restarts";
    Error::Fault(match names[..] {
        [] => format!("{device} failed: {cause}; {restart}"),
        [name] => format!("kernel {name:?} failed on {device}: {cause}; please report it; {restart}"),
        _ => {
            let shown: Vec<_> = names.iter().take(MOST_NAMES).map(|name| format!("{name:?}")).collect();
            let more = names.len() - shown.len();
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            format!(
                "one of the kernels {}{more} failed on {device}: {cause}; {restart}; \
                 run it again with {SYNC_VARIABLE}=1 to learn which",
                shown.join(", ")
            )
        }
    })
}

/// The outcome of enqueueing and then waiting. A fault also fails whatever is enqueued after it, so it comes first,
/// unless its kernel is known already.
pub fn first_cause(enqueued: Result<()>, ended: Result<()>) -> Result<()> {
    if matches!(enqueued, Err(Error::Fault(_))) { enqueued } else { ended.and(enqueued) }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fault_names_its_kernel_or_says_how_to_find_it() {
        let fault = |names: &str| super::fault("cuda:0", "bad address", names.split(' ')).to_string();
        assert!(fault("a a").starts_with(r#"kernel "a" failed on cuda:0: bad address"#));
        let many = fault("a b a c d e f g h i j");
        assert!(many.contains(r#""a", "b", "c""#) && many.contains(r#""h" and 2 more"#), "{many}");
        assert!(many.contains("KERNWAY_SYNC_KERNELS=1"), "{many}");
    }
}
