//! An event moves an entity's state by one step. That step defines what the fold means.

use datafusion::common::{Result, ScalarValue, exec_datafusion_err};
use reprise_model::definition::{Fold, Rules};

/// This is what the step needs to know of an event.
#[derive(Clone)]
pub struct Event {
    pub micros: i64,
    pub deletes: bool,
    /// These are the header values that an entity shows of its last event.
    pub headers: Vec<ScalarValue>,
    /// This is `Some` if the event sets the state machine's column, with `None` inside if the event
    /// clears it.
    pub machine_state: Option<Option<String>>,
    /// For each field that the event sets or clears, this has the field's place in
    /// [`State::fields`], its value and its overflow.
    pub fields: Vec<(usize, ScalarValue, Option<String>)>,
    /// The id is there if the event has an overflow and the plan gives that overflow's event.
    pub id: Option<String>,
}

#[derive(Clone)]
pub struct FieldState {
    fold: Fold,
    /// This has every value for [`Fold::List`], and otherwise at most one.
    pub values: Vec<ScalarValue>,
    /// This is the last misfit that `values` would have taken in if it had fitted.
    pub overflow: Option<String>,
    pub overflow_event: Option<String>,
}

#[derive(Clone)]
pub struct State {
    /// The count is 0 while the entity does not exist.
    pub event_count: i64,
    pub first_micros: i64,
    /// This is the highest business time so far, from which this state holds.
    pub since_micros: i64,
    pub last_headers: Vec<ScalarValue>,
    pub machine_state: Option<String>,
    pub fields: Vec<FieldState>,
}

#[derive(PartialEq, Eq)]
pub enum Step {
    Applied,
    Deleted,
    /// The event breaks the state machine, and has changed nothing.
    Rejected,
}

impl State {
    pub fn new(folds: impl Iterator<Item = Fold>) -> Self {
        let fields = folds.map(FieldState::new).collect();
        Self {
            event_count: 0,
            first_micros: 0,
            since_micros: i64::MIN,
            last_headers: Vec::new(),
            machine_state: None,
            fields,
        }
    }

    fn clear(&mut self) {
        self.event_count = 0;
        self.machine_state = None;
        for field in &mut self.fields {
            *field = FieldState::new(field.fold);
        }
    }

    pub fn step(&mut self, rules: &Rules, event: Event) -> Result<Step> {
        let deletes = event.deletes;
        self.since_micros = self.since_micros.max(event.micros);
        let is_allowed = match &event.machine_state {
            None => true,
            Some(None) => deletes || self.machine_state.is_none(),
            // A deleting event is held to the machine only if the machine has a way to its state.
            Some(Some(to)) => {
                rules.allows(self.machine_state.as_deref(), to)
                    || (deletes && rules.transitions.iter().all(|transition| transition.to != *to))
            }
        };
        if !is_allowed {
            return Ok(Step::Rejected);
        } else if deletes {
            self.clear();
            return Ok(Step::Deleted);
        }
        if self.event_count == 0 {
            self.first_micros = event.micros;
        }
        self.event_count += 1;
        self.last_headers = event.headers;
        if let Some(to) = event.machine_state {
            self.machine_state = to;
        }
        for (field, value, overflow) in event.fields {
            match overflow {
                Some(text) => self.fields[field].set_misfit(text, event.id.clone()),
                None => self.fields[field].set(value)?,
            }
        }
        Ok(Step::Applied)
    }
}

impl FieldState {
    fn new(fold: Fold) -> Self {
        Self { fold, values: Vec::new(), overflow: None, overflow_event: None }
    }

    /// Text that does not fit replaces a last value, but it does not undo a sum or a list.
    fn set_misfit(&mut self, text: String, event_id: Option<String>) {
        let has_any = !self.values.is_empty() || self.overflow.is_some();
        match self.fold {
            Fold::First if has_any => return,
            Fold::Last => self.values.clear(),
            _ => {}
        }
        self.overflow = Some(text);
        self.overflow_event = event_id;
    }

    /// A later value replaces the misfit of a last value. A sum or a list goes on lacking it.
    fn set(&mut self, value: ScalarValue) -> Result<()> {
        if self.fold == Fold::Last || value.is_null() {
            self.overflow = None;
            self.overflow_event = None;
        }
        match (self.fold, self.values.first_mut()) {
            _ if value.is_null() => self.values.clear(),
            (Fold::List, _) | (_, None) => self.values.push(value),
            (Fold::Sum, Some(sum)) => *sum = add(sum, &value)?,
            (Fold::Last, Some(last)) => *last = value,
            (Fold::Min, Some(lowest)) if value < *lowest => *lowest = value,
            (Fold::Max, Some(highest)) if value > *highest => *highest = value,
            (Fold::First | Fold::Min | Fold::Max, Some(_)) => {}
        }
        Ok(())
    }
}

fn add(sum: &ScalarValue, value: &ScalarValue) -> Result<ScalarValue> {
    let (
        ScalarValue::Decimal128(Some(sum), precision, scale),
        ScalarValue::Decimal128(Some(value), ..),
    ) = (sum, value)
    else {
        return sum.add(value);
    };
    let exact =
        sum.checked_add(*value).filter(|sum| sum.unsigned_abs() < 10u128.pow((*precision).into()));
    let exact = exact
        .ok_or_else(|| exec_datafusion_err!("a field's sum has more than {precision} digits"))?;
    Ok(ScalarValue::Decimal128(Some(exact), *precision, *scale))
}
