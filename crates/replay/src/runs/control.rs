//! A run is steered by commands such as `pause` and `step 5`. They are lines in a file of its
//! folder, so any process can give them.

use std::fmt::{self, Display};
use std::num::NonZeroU32;
use std::str::FromStr;

use reprise_model::{Error, Result};

use crate::pace::Speed;

#[derive(Clone, Copy, Debug)]
pub enum Command {
    Pause,
    Resume,
    /// Sends this many events at once, and then pauses.
    Step(u32),
    Speed(Speed),
    Stop,
}

impl FromStr for Command {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().split_whitespace().collect::<Vec<_>>()[..] {
            ["pause"] => Self::Pause,
            ["resume"] => Self::Resume,
            ["stop"] => Self::Stop,
            ["step"] => Self::Step(1),
            ["step", count] if let Ok(count) = count.parse::<NonZeroU32>() => {
                Self::Step(count.get())
            }
            ["speed", speed] => Self::Speed(speed.parse()?),
            _ => {
                return Err(Error::invalid(
                    "a run's commands are pause, resume, step [N], speed FACTOR and stop",
                ));
            }
        })
    }
}

impl Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause => f.write_str("pause"),
            Self::Resume => f.write_str("resume"),
            Self::Step(count) => write!(f, "step {count}"),
            Self::Speed(Speed(Some(factor))) => write!(f, "speed {factor}x"),
            Self::Speed(Speed(None)) => f.write_str("speed max"),
            Self::Stop => f.write_str("stop"),
        }
    }
}
