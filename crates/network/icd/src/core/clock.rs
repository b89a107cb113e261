//! Puts the times that devices report on the client's one clock.

use std::sync::Mutex;

use rustix::time::{ClockId, clock_gettime};

use super::lock;

/// When a command was queued, submitted, started and ended, in nanoseconds.
pub type Times = [u64; 4];

pub fn now_ns() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// What to add to a device's times.
///
/// A device cannot queue a command before it was sent, nor end it after its report came. The offset moves only as far
/// as these bounds push it, so durations are the device's own, effects follow causes, and drift is followed.
#[derive(Default)]
pub(super) struct DeviceClock(Mutex<Option<i128>>);

impl DeviceClock {
    /// The start and end of a command that was sent and reported at the given times.
    pub fn convert(&self, [queued, start, end]: [u64; 3], sent: u64, reported: u64) -> [u64; 2] {
        let least = i128::from(sent) - i128::from(queued.min(start));
        let most = i128::from(reported) - i128::from(end);
        let mut known = lock(&self.0);
        let offset = known.unwrap_or(least).min(most).max(least);
        *known = Some(offset);
        [start, end.max(start)].map(|time| (i128::from(time) + offset).clamp(sent.into(), reported.into()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_and_gaps_are_the_devices_own() {
        let clock = DeviceClock::default();
        assert_eq!(clock.convert([9000, 9010, 9050], 100, 200), [110, 150]);
        assert_eq!(clock.convert([9005, 9060, 9070], 101, 200), [160, 170]);
    }

    #[test]
    fn a_drifting_clock_stays_between_sending_and_reporting() {
        let clock = DeviceClock::default();
        clock.convert([0, 10, 20], 1000, 1100);
        assert_eq!(clock.convert([5000, 5010, 5020], 2000, 2100), [2090, 2100]);
        assert_eq!(clock.convert([5100, 5110, 5120], 9000, 9100), [9010, 9020]);
    }
}
