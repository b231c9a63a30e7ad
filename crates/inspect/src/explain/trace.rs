//! A trace tells which rows each event touches, and by how much it changes their sums and counts.

use std::collections::{BTreeMap, HashMap, HashSet};

use bigdecimal::{BigDecimal, Zero};
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::LogicalPlan;
use reprise_model::{ErrorKind, Result};
use reprise_query::supervise::check_stopped;
use reprise_query::{Value, from_engine};

use super::Positions;
use super::delta::{Delta, Role, Tracer};
use super::difference::Difference;
use super::entities::EntityDeltas;
use super::marks::Mode;
use super::sources::{Inlined, scans};
use super::span::SpanEvents;
use super::trials::{self, Trials};
use crate::table::{self, Row, decimal, key_of, number, whole};

/// By the values of a row's exact columns, an amount for each measure.
type Amounts = HashMap<String, Vec<BigDecimal>>;

/// Something that events add to and take from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Measure {
    /// How often a row occurs.
    Rows,
    /// A column's index, with the places that the query rounds it to.
    Column(usize, Option<i64>),
}

#[derive(Default)]
pub struct Trace {
    /// The columns by which an event finds its rows.
    pub exact: Vec<usize>,
    pub is_grouped: bool,
    measures: Vec<Measure>,
    /// Whether nothing but the measures can change, and only as is traced here.
    pub is_complete: bool,
    /// What each event does in [`Mode::InTurn`]. `last` has the same for [`Mode::Last`].
    in_turn: BTreeMap<i64, Amounts>,
    last: BTreeMap<i64, Amounts>,
    /// For each changed row, whether the events' parts of each measure add up to its change.
    adds_up: HashMap<String, Vec<bool>>,
    /// Rows that may have gone for a reason that is not traced, such as a `LIMIT`.
    maybe_cut: HashSet<String>,
    /// The keys that stand for several groups each, as the result leaves out what tells those
    /// apart.
    ambiguous: HashSet<String>,
}

impl Trace {
    /// Returns `None` if no event can be followed through the query. The `trials` may have more
    /// events than `changes`.
    pub async fn new(
        inlined: &Inlined,
        changes: &SpanEvents,
        observed: &Difference,
        trials: &mut Trials<'_>,
    ) -> Result<Option<Self>> {
        match Self::follow(inlined, changes, observed, trials).await {
            // A part may fail where the whole does not, and there may be too many of them.
            Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::TooLarge) => {
                Self::by_operators(inlined, changes, observed, trials)
            }
            followed => followed,
        }
    }

    fn by_operators(
        inlined: &Inlined,
        changes: &SpanEvents,
        observed: &Difference,
        trials: &mut Trials<'_>,
    ) -> Result<Option<Self>> {
        if observed.is_empty() {
            return Ok(None);
        }
        let Some(effects) = trials.effects(&changes.positions())? else { return Ok(None) };
        let roles = trials::roles(&inlined.plan);
        let is_grouped = roles.iter().any(|role| matches!(role, Role::Part(_)))
            || inlined
                .plan
                .exists(|step| Ok(matches!(step, LogicalPlan::Aggregate(_))))
                .unwrap_or(true);
        let whole = Delta { plan: inlined.plan.clone(), roles, is_grouped, is_faithful: false };
        let Some(mut trace) = Self::shaped_by(&[whole]) else { return Ok(None) };
        [trace.in_turn, trace.last] = effects.map(|effects| {
            let mut by_event: BTreeMap<i64, Amounts> = BTreeMap::new();
            for (event, rows) in effects {
                for (row, sign) in rows {
                    trace.add(by_event.entry(event).or_default(), &row, sign);
                }
            }
            by_event
        });
        trace.compare_with(observed);
        Ok(Some(trace))
    }

    async fn follow(
        inlined: &Inlined,
        changes: &SpanEvents,
        observed: &Difference,
        trials: &mut Trials<'_>,
    ) -> Result<Option<Self>> {
        let entities = &tokio::task::block_in_place(|| EntityDeltas::new(inlined, changes))?;
        let deltas = |mode| {
            let tracer = Tracer { changes, entities, mode, is_lost: false.into() };
            let deltas = tracer.deltas(&inlined.plan).map_err(from_engine)?;
            Result::Ok((deltas, tracer.is_lost.get()))
        };
        let (in_turn, is_lost) = deltas(Mode::InTurn)?;
        let tables = scans(&inlined.plan).len();
        if is_lost && let Some(trace) = Self::by_operators(inlined, changes, observed, trials)? {
            return Ok(Some(trace));
        }
        let Some(mut trace) = Self::shaped_by(&in_turn) else { return Ok(None) };
        let is_simple = tables == 1 && entities.is_empty();
        trace.is_complete &= is_simple;
        if !in_turn.iter().all(|delta| delta.is_faithful) {
            let keys = |rows: &[Row]| rows.iter().map(|row| key_of(row, &trace.exact)).collect();
            let [removed, added]: [HashSet<_>; 2] =
                [keys(&observed.removed), keys(&observed.added)];
            trace.maybe_cut = &removed - &added;
        }
        if !observed.is_empty() && !changes.is_empty() {
            trace.in_turn = trace.run(inlined, in_turn).await?;
            trace.last = match is_simple {
                true => trace.in_turn.clone(),
                false => trace.run(inlined, deltas(Mode::Last)?.0).await?,
            };
        }
        trace.compare_with(observed);
        Ok(Some(trace))
    }

    fn shaped_by(deltas: &[Delta]) -> Option<Self> {
        let width = deltas.first()?.roles.len();
        let is_grouped = deltas.iter().any(|it| it.is_grouped);
        let exact: Vec<usize> = (0..width)
            .filter(|column| deltas.iter().all(|delta| delta.roles[*column] == Role::Exact))
            .collect();
        let measure = |column: usize| {
            // A whole row's value is its part.
            let mut roles = deltas.iter().map(|delta| (delta.roles[column], delta.is_grouped));
            let (role @ Role::Part(places), _) = roles.clone().find(|it| it.0 != Role::Exact)?
            else {
                return None;
            };
            roles
                .all(|it| it.0 == role || it == (Role::Exact, false))
                .then_some(Measure::Column(column, places))
        };
        let mut measures: Vec<Measure> = (0..width).filter_map(measure).collect();
        let is_complete =
            exact.len() + measures.len() == width && deltas.iter().all(|it| it.is_faithful);
        if !is_grouped {
            measures.push(Measure::Rows);
        }
        Some(Self { exact, is_grouped, measures, is_complete, ..Self::default() })
    }

    async fn run(&self, inlined: &Inlined, deltas: Vec<Delta>) -> Result<BTreeMap<i64, Amounts>> {
        let mut by_event: BTreeMap<i64, Amounts> = BTreeMap::new();
        for delta in deltas {
            for row in table::run(&inlined.session, delta.plan).await? {
                check_stopped()?;
                let [.., cause, sign] = &row[..] else { continue };
                self.add(by_event.entry(whole(cause)).or_default(), &row, whole(sign));
            }
        }
        Ok(by_event)
    }

    fn no_amounts(&self) -> Vec<BigDecimal> {
        vec![BigDecimal::zero(); self.measures.len()]
    }

    fn add(&self, amounts: &mut Amounts, row: &[Value], sign: i64) {
        let amounts = amounts.entry(key_of(row, &self.exact)).or_insert_with(|| self.no_amounts());
        for (amount, measure) in amounts.iter_mut().zip(&self.measures) {
            *amount += match measure {
                Measure::Rows => sign.into(),
                Measure::Column(column, _) => number(&row[*column]).unwrap_or_default() * sign,
            };
        }
    }

    fn compare_with(&mut self, observed: &Difference) {
        let mut unexplained = Amounts::new();
        let mut slack = HashMap::<_, BigDecimal>::new();
        let mut seen = HashSet::new();
        for (row, sign) in observed.signed() {
            if self.is_grouped && !seen.insert((key_of(row, &self.exact), sign)) {
                self.ambiguous.insert(key_of(row, &self.exact));
            }
            self.add(&mut unexplained, row, sign);
            for (index, measure) in self.measures.iter().enumerate() {
                if let Measure::Column(column, _) = measure
                    && let Value::Float(_) = row[*column]
                {
                    let error = number(&row[*column]).unwrap_or_default().abs() * unit(12);
                    *slack.entry((key_of(row, &self.exact), index)).or_default() += error;
                }
            }
        }
        for (key, parts) in self.in_turn.values().flatten() {
            let rests = unexplained.get_mut(key).into_iter().flatten();
            rests.zip(parts).for_each(|(rest, part)| *rest -= part);
        }
        for (key, rests) in unexplained {
            let adds_up =
                rests.iter().zip(&self.measures).enumerate().map(|(index, (rest, measure))| {
                    let of_floats = slack.remove(&(key.clone(), index)).unwrap_or_default();
                    rest.abs() <= measure.rounding() + of_floats
                });
            let adds_up = adds_up.collect();
            self.adds_up.insert(key, adds_up);
        }
    }

    /// Gives the measures of a changed row that an event is sure to move.
    fn moved<'a>(
        &'a self,
        key: &str,
        parts: &'a [BigDecimal],
    ) -> impl Iterator<Item = usize> + use<'a> {
        let adds_up = self.adds_up.get(key).filter(|_| !self.maybe_cut.contains(key));
        (0..parts.len()).filter(move |index| {
            adds_up.is_some_and(|adds_up| adds_up[*index])
                && !parts[*index].is_zero()
                && parts[*index].abs() >= self.measures[*index].rounding()
        })
    }

    /// Returns ever wider sets of events: those without which the later result would differ, those
    /// that touch a changed row, and those that touch any.
    pub fn event_sets(&self) -> [Positions; 3] {
        let events = |modes: &[&BTreeMap<i64, Amounts>],
                      counts: &dyn Fn(&str, &[BigDecimal]) -> bool| {
            let events = modes.iter().flat_map(|by_event| by_event.iter());
            let events =
                events.filter(|(_, rows)| rows.iter().any(|(key, parts)| counts(key, parts)));
            events.map(|(event, _)| *event).collect()
        };
        let both = [&self.in_turn, &self.last];
        [
            events(&[&self.last], &|key, parts| self.moved(key, parts).next().is_some()),
            events(&both, &|key, _| self.adds_up.contains_key(key)),
            events(&both, &|_, _| true),
        ]
    }

    /// Whether the `certain` events give the later result, given that no event replaces another.
    pub fn proves(&self, certain: &Positions, observed: &Difference) -> bool {
        let mut moved: HashMap<&str, Vec<usize>> = HashMap::new();
        for (event, rows) in &self.in_turn {
            for (key, parts) in rows {
                let counts = certain.contains(event);
                if counts != self.adds_up.contains_key(key) && !parts.iter().all(Zero::is_zero) {
                    return false;
                }
                moved.entry(key).or_default().extend(self.moved(key, parts));
            }
        }
        // An event that adds 0 may still make a row, or turn a NULL into 0.
        let is_made = |row: &Vec<Value>| {
            let is_set = |index: usize| match self.measures[index] {
                Measure::Column(column, _) => number(&row[column]).is_none_or(|it| !it.is_zero()),
                Measure::Rows => false,
            };
            moved.get(key_of(row, &self.exact).as_str()).is_some_and(|moved| {
                !moved.is_empty()
                    && (0..self.measures.len()).all(|it| moved.contains(&it) || is_set(it))
            })
        };
        self.is_complete
            && self.ambiguous.is_empty()
            && self.adds_up.values().flatten().all(|adds_up| *adds_up)
            && observed.added.iter().all(is_made)
    }

    /// Returns by each row's key the events that touch it, each with a share or NULL for each of
    /// `width` columns.
    pub fn shares(
        &self,
        events: &Positions,
        width: usize,
    ) -> HashMap<&str, BTreeMap<i64, Vec<Value>>> {
        let mut by_row: HashMap<&str, BTreeMap<i64, Vec<Value>>> = HashMap::new();
        for (by_event, has_shares) in [(&self.last, false), (&self.in_turn, true)] {
            for (event, rows) in by_event.iter().filter(|(event, _)| events.contains(event)) {
                for (key, parts) in rows.iter().filter(|(key, _)| !self.ambiguous.contains(*key)) {
                    let Some(adds_up) = self.adds_up.get(key) else { continue };
                    let mut shares = vec![Value::Null; width];
                    for ((measure, part), adds_up) in self.measures.iter().zip(parts).zip(adds_up) {
                        if let (Measure::Column(column, _), true) =
                            (measure, *adds_up && has_shares)
                        {
                            shares[*column] = decimal(part);
                        }
                    }
                    by_row.entry(key).or_default().insert(*event, shares);
                }
            }
        }
        by_row
    }
}

fn unit(places: i64) -> BigDecimal {
    BigDecimal::new(1.into(), places.clamp(-100, 100))
}

impl Measure {
    fn rounding(self) -> BigDecimal {
        if let Self::Column(_, Some(places)) = self { unit(places) } else { BigDecimal::zero() }
    }
}
