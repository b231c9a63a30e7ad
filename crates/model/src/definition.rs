//! A definition says what an entity type is at one version. It has the type's fields, and the rules
//! that turn events into state.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::declared_type::DeclaredType;
use crate::fields::{Fields, Kind};
use crate::{Error, Result, Version, Zone, names};

/// An event with this tag makes its type one of [`Rules::delete_on`], in whichever store it reaches.
pub const DELETES_TAG: &str = "change.deletes";
/// A broker's message without a value gives an event of this type.
pub const TOMBSTONE: &str = "tombstone";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub fields: Fields,
    pub rules: Rules,
    /// This is the last version that registered the type of a payload that was already stored.
    /// Events from before it are decoded when they are read.
    #[serde(default)]
    pub decoded_before: Version,
    /// Maintenance erases the entities that have been quiet for so long.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retain: Option<Duration>,
    /// Maintenance erases the values of these fields once they are so old. The keys are column
    /// names in lower case.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub retain_fields: BTreeMap<String, Duration>,
    /// The misfits of these fields count as NULL, and fail no query. The fields are named by their
    /// columns in lower case. Queries at every version take this set from the newest definition.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub null_misfits: BTreeSet<String>,
    /// The type holds the captured changes of these tables. Another table of the same name is kept
    /// out.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub captured_from: BTreeSet<String>,
    /// A tombstone has set [`Rules::order`] once, and later ones leave it to the user.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_tombstones: bool,
}

/// Besides entities, these things can be given a retention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Retained {
    Attempts,
    Runs,
}

/// Parses a retention. A bare `m` is refused: it means minutes, and whoever meant months would lose
/// nearly everything.
pub fn retention(text: &str) -> Result<Duration> {
    let is_unclear = |unit: &str| unit.trim().eq_ignore_ascii_case("m");
    let is_clear = !text.split(|letter: char| letter.is_ascii_digit()).any(is_unclear);
    let parsed = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    parsed.filter(|length| is_clear && !length.is_zero()).ok_or_else(|| {
        Error::invalid(format!(
            "{} is not a retention such as '12 hours', '30 days' or '6 months'",
            names::quote(text)
        ))
    })
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rules {
    pub order: EntityOrder,
    /// The keys are column names in lower case. Other fields keep their last value.
    pub folds: BTreeMap<String, Fold>,
    /// Events of these types delete the entity.
    pub delete_on: Vec<String>,
    /// [`Self::transitions`] limits the changes of this column, which is a field or `event_type`.
    pub state_field: Option<String>,
    pub transitions: Vec<Transition>,
    /// The keys are column names in lower case. Other fields are typed by their values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<String, DeclaredType>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EntityOrder {
    #[default]
    BusinessTime,
    ShardSequence,
}

impl EntityOrder {
    /// Picks the keys that order an entity's events, from the most significant on. The caller gives
    /// whatever stands for the business time in microseconds, its nanoseconds, the shard sequence and
    /// the position of the event's first revision.
    pub fn keys<T>(self, all: &[T; 4]) -> &[T] {
        match self {
            Self::BusinessTime => all,
            Self::ShardSequence => &all[2..],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fold {
    #[default]
    Last,
    First,
    Sum,
    Min,
    Max,
    List,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transition {
    /// This is `None` if an entity may start in the state `to`.
    pub from: Option<String>,
    pub to: String,
}

/// A view is stored as `CREATE` gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    pub name: String,
    pub query: String,
    /// The keys are the options' names in lower case.
    pub options: BTreeMap<String, String>,
    /// A plain view only names its query. Any other is materialized.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_plain: bool,
}

impl View {
    /// Returns the words that follow `CREATE` and `DROP`.
    pub fn kind(&self) -> &'static str {
        if self.is_plain { "VIEW" } else { "MATERIALIZED VIEW" }
    }
}

/// A setting is one option of `ALTER ENTITY`. A setting without a value resets the option.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
}

impl Rules {
    pub fn fold(&self, column: &str) -> Fold {
        self.folds.get(&column.to_lowercase()).copied().unwrap_or_default()
    }

    /// Says whether the state machine lets an entity go from one state to another.
    pub fn allows(&self, from: Option<&str>, to: &str) -> bool {
        // Rows often repeat a field that did not change, whereas every event type is a step.
        let is_unchanged = from == Some(to) && self.state_field.as_deref() != Some("event_type");
        let may_start_anywhere =
            || self.transitions.iter().all(|transition| transition.from.is_some());
        is_unchanged
            || self
                .transitions
                .iter()
                .any(|transition| transition.from.as_deref() == from && transition.to == to)
            || (from.is_none() && may_start_anywhere())
    }
}

impl Definition {
    pub fn declared_type(&self, field: usize) -> Option<&DeclaredType> {
        if self.rules.types.is_empty() {
            return None;
        }
        self.rules.types.get(&self.fields[field].column.to_lowercase())
    }

    /// Names the column for the field's misfits, if it can have any.
    pub fn text_column(&self, field: usize) -> Option<String> {
        match (&self.fields[field].overflow, self.declared_type(field)) {
            (Some(part), _) => Some(part.column.clone()),
            (None, None | Some(DeclaredType::Varchar)) => None,
            (None, Some(_)) => Some(self.fields.new_text_column(field)),
        }
    }

    /// Returns the definition after `ALTER ENTITY`, in a store with this zone.
    pub fn altered(&self, settings: &[Setting], zone: &Zone) -> Result<Self> {
        let mut altered = self.clone();
        for setting in settings {
            altered
                .set(&setting.name.to_lowercase(), setting.value.as_deref(), zone)
                .map_err(|error| error.at(&setting.name))?;
        }
        // One statement may give a field its fold and its type in either order.
        for setting in settings {
            if let Some(("fold" | "type", column)) = setting.name.to_lowercase().split_once('.') {
                altered.check_sum(column).map_err(|error| error.at(&setting.name))?;
            }
        }
        altered.retain_fields.keys().try_for_each(|column| altered.check_erasable(column))?;
        if altered.rules.state_field.is_some() == altered.rules.transitions.is_empty() {
            return Err(Error::invalid(
                "a state machine needs both options, as in state_field = 'status', transitions = 'NEW -> PAID, PAID -> SHIPPED'",
            ));
        }
        Ok(altered)
    }

    /// Without the values of its field, a state machine would accept the events that it rejected.
    pub fn check_erasable(&self, column: &str) -> Result<()> {
        if self.rules.state_field.as_ref().is_some_and(|field| names::are_alike(field, column)) {
            return Err(Error::invalid(format!(
                "the state machine goes by {}, so erasing its values would change which events count",
                names::quote(column)
            )));
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: Option<&str>, zone: &Zone) -> Result<()> {
        match (name, name.split_once('.')) {
            ("order_by", _) => {
                let orders = [
                    ("business_time", EntityOrder::BusinessTime),
                    ("shard_sequence", EntityOrder::ShardSequence),
                ];
                self.rules.order = choose(value, "orders", &orders)?;
            }
            ("retain", _) => self.retain = value.map(retention).transpose()?,
            ("captured_from", _) => self.captured_from = items(value).map(str::to_owned).collect(),
            ("delete_on", _) => self.rules.delete_on = items(value).map(str::to_owned).collect(),
            ("transitions", _) => {
                self.rules.transitions =
                    items(value).map(transitions).collect::<Result<Vec<_>>>()?.concat();
            }
            ("state_field", _) => {
                let column = value.map(|column| column.trim().to_lowercase());
                if let Some(column) = column.as_deref().filter(|column| *column != "event_type") {
                    self.kind_of(column)?;
                }
                self.rules.state_field = column;
            }
            (_, Some(("fold", column))) => self.set_fold(column, value)?,
            (_, Some(("type", column))) => self.set_type(column, value, zone)?,
            (_, Some(("retain", column))) => self.set_retention(column, value)?,
            (_, Some(("misfit", column))) => self.set_misfit(column, value)?,
            _ => {
                let options = [
                    "order_by",
                    "fold.<field>",
                    "type.<field>",
                    "misfit.<field>",
                    "delete_on",
                    "state_field",
                    "transitions",
                    "retain",
                    "retain.<field>",
                    "captured_from",
                ];
                return Err(Error::invalid(format!(
                    "no such option. {}",
                    names::alternatives(name, "options", options.into_iter())
                )));
            }
        }
        Ok(())
    }

    fn set_fold(&mut self, column: &str, value: Option<&str>) -> Result<()> {
        let folds = [
            ("last", Fold::Last),
            ("first", Fold::First),
            ("sum", Fold::Sum),
            ("min", Fold::Min),
            ("max", Fold::Max),
            ("list", Fold::List),
        ];
        let fold = choose(value, "folds", &folds)?;
        if fold == Fold::Last && self.rules.folds.remove(column).is_some() {
            return Ok(());
        }
        self.kind_of(column)?;
        if fold != Fold::Last {
            self.rules.folds.insert(column.to_owned(), fold);
        }
        Ok(())
    }

    fn set_type(&mut self, column: &str, value: Option<&str>, zone: &Zone) -> Result<()> {
        if self.rules.types.remove(column).is_none() {
            self.kind_of(column)?;
        }
        if let Some(name) = value {
            self.rules.types.insert(column.to_owned(), DeclaredType::parse(name, zone)?);
        }
        Ok(())
    }

    fn set_retention(&mut self, column: &str, value: Option<&str>) -> Result<()> {
        if self.retain_fields.remove(column).is_none() {
            self.kind_of(column)?;
        }
        if let Some(length) = value {
            self.retain_fields.insert(column.to_owned(), retention(length)?);
        }
        Ok(())
    }

    fn set_misfit(&mut self, column: &str, value: Option<&str>) -> Result<()> {
        if !self.null_misfits.remove(column) {
            self.kind_of(column)?;
        }
        if choose(value, "choices", &[("error", false), ("null", true)])? {
            self.null_misfits.insert(column.to_owned());
        }
        Ok(())
    }

    fn check_sum(&self, column: &str) -> Result<()> {
        let kind = self.fields.by_column(column).map(|index| self.fields[index].kind);
        let holds_no_numbers = match self.rules.types.get(column) {
            Some(declared) => !declared.is_number(),
            None => matches!(kind, Some(Kind::Text | Kind::Bool)),
        };
        if self.rules.fold(column) == Fold::Sum && holds_no_numbers {
            return Err(Error::invalid("only numbers have a sum, and this field holds none"));
        }
        Ok(())
    }

    /// Rules may name any field until the first event shows which there are.
    fn kind_of(&self, column: &str) -> Result<Kind> {
        if self.fields.is_empty() {
            return Ok(Kind::Unknown);
        }
        Ok(self.fields.named(column)?.kind)
    }
}

fn items(list: Option<&str>) -> impl Iterator<Item = &str> {
    list.unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn choose<T: Copy + Default>(
    value: Option<&str>,
    plural: &str,
    choices: &[(&str, T)],
) -> Result<T> {
    let Some(value) = value else { return Ok(T::default()) };
    let spellings = choices.iter().map(|(name, _)| *name);
    names::find(value.trim(), spellings.clone()).map(|index| choices[index].1).ok_or_else(|| {
        Error::invalid(format!(
            "{} is not known. {}",
            names::quote(value),
            names::alternatives(value, plural, spellings)
        ))
    })
}

/// Reads a chain such as `NEW -> PAID -> SHIPPED`. One that opens with `->` names a first state.
fn transitions(chain: &str) -> Result<Vec<Transition>> {
    let states: Vec<&str> = chain.split("->").map(str::trim).collect();
    if states.len() < 2 || states[1..].contains(&"") {
        return Err(Error::invalid(format!(
            "{} is not a transition such as 'NEW -> PAID'",
            names::quote(chain)
        )));
    }
    let step = |pair: &[&str]| Transition {
        from: Some(pair[0].to_owned()).filter(|from| !from.is_empty()),
        to: pair[1].to_owned(),
    };
    Ok(states.windows(2).map(step).collect())
}
