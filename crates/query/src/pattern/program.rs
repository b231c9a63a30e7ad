//! A pattern is compiled into the instructions of a backtracking search, which tries its choices in
//! the order of preference.

use datafusion::sql::sqlparser::ast::{
    MatchRecognizePattern as PatternSyntax, MatchRecognizeSymbol,
    RepetitionQuantifier as Quantifier,
};
use reprise_model::{Error, Result, limits};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Program {
    /// The symbols are in the order in which the pattern first names them.
    pub symbols: Vec<String>,
    /// A match is found when the search has passed the last instruction.
    pub instructions: Vec<Instruction>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Instruction {
    /// The search takes the next row as this symbol.
    Row(usize),
    /// The search goes on at the first place, and if that leads to no match, at the second.
    Either(usize, usize),
    Jump(usize),
    AtStart,
    AtEnd,
}

impl Program {
    pub fn new(pattern: &PatternSyntax) -> Result<Self> {
        let mut program = Self::default();
        if program.add(pattern)? {
            return Err(Error::invalid(format!("the pattern {pattern} can match no rows at all")));
        }
        Ok(program)
    }

    fn push(&mut self, instruction: Instruction) -> Result<usize> {
        if self.instructions.len() >= limits::PATTERN_PARTS {
            return Err(Error::too_large(format!(
                "the pattern has more than {} parts when its repetitions are written out",
                limits::PATTERN_PARTS
            )));
        }
        self.instructions.push(instruction);
        Ok(self.instructions.len() - 1)
    }

    fn number_of(&mut self, name: &str) -> usize {
        self.symbols.iter().position(|known| known == name).unwrap_or_else(|| {
            self.symbols.push(name.to_owned());
            self.symbols.len() - 1
        })
    }

    /// Returns whether the part can match without a row.
    fn add(&mut self, part: &PatternSyntax) -> Result<bool> {
        match part {
            PatternSyntax::Symbol(MatchRecognizeSymbol::Named(name)) => {
                let symbol = self.number_of(&name.value);
                self.push(Instruction::Row(symbol)).map(|_| false)
            }
            PatternSyntax::Symbol(MatchRecognizeSymbol::Start) => {
                self.push(Instruction::AtStart).map(|_| true)
            }
            PatternSyntax::Symbol(MatchRecognizeSymbol::End) => {
                self.push(Instruction::AtEnd).map(|_| true)
            }
            PatternSyntax::Group(inner) => self.add(inner),
            PatternSyntax::Concat(parts) => {
                parts.iter().try_fold(true, |all, it| Ok(self.add(it)? && all))
            }
            PatternSyntax::Alternation(choices) => self.add_choices(choices),
            // The parser reads the `?` of a reluctant quantifier as a second quantifier.
            PatternSyntax::Repetition(inner, Quantifier::AtMostOne)
                if let PatternSyntax::Repetition(repeated, quantifier) = &**inner =>
            {
                self.add_repetition(repeated, quantifier, false)
            }
            PatternSyntax::Repetition(repeated, quantifier) => {
                self.add_repetition(repeated, quantifier, true)
            }
            PatternSyntax::Exclude(_) | PatternSyntax::Permute(_) => {
                Err(Error::invalid(format!("not supported: {part}")))
            }
        }
    }

    fn add_choices(&mut self, choices: &[PatternSyntax]) -> Result<bool> {
        let mut exits = Vec::new();
        let mut can_be_empty = false;
        for (number, choice) in choices.iter().enumerate() {
            if number + 1 == choices.len() {
                can_be_empty |= self.add(choice)?;
                break;
            }
            let fork = self.push(Instruction::Jump(0))?;
            can_be_empty |= self.add(choice)?;
            exits.push(self.push(Instruction::Jump(0))?);
            self.instructions[fork] = Instruction::Either(fork + 1, self.instructions.len());
        }
        for exit in exits {
            self.instructions[exit] = Instruction::Jump(self.instructions.len());
        }
        Ok(can_be_empty)
    }

    fn add_repetition(
        &mut self,
        part: &PatternSyntax,
        quantifier: &Quantifier,
        is_greedy: bool,
    ) -> Result<bool> {
        let (least, most) = match *quantifier {
            Quantifier::ZeroOrMore => (0, None),
            Quantifier::OneOrMore => (1, None),
            Quantifier::AtMostOne => (0, Some(1)),
            Quantifier::Exactly(count) => (count, Some(count)),
            Quantifier::AtLeast(least) => (least, None),
            Quantifier::AtMost(most) => (0, Some(most)),
            Quantifier::Range(least, most) => (least, Some(most)),
        };
        let wrong = |cause: &str| Error::invalid(format!("{part}{quantifier} {cause}"));
        if most.is_some_and(|most| most < least.max(1)) {
            return Err(wrong("allows no number of rows"));
        } else if matches!(part, PatternSyntax::Repetition(..)) {
            return Err(wrong("has two quantifiers. Put the inner one in parentheses"));
        }
        let mut forks = Vec::new();
        let mut can_be_empty = false;
        for copy in 0..most.unwrap_or(least.saturating_add(1)) {
            if copy >= least {
                forks.push(self.push(Instruction::Jump(0))?);
            }
            can_be_empty = self.add(part)?;
        }
        if most.is_none() && can_be_empty {
            return Err(wrong("could repeat for ever without taking a row"));
        } else if most.is_none() {
            self.push(Instruction::Jump(forks[0]))?;
        }
        let end = self.instructions.len();
        for fork in forks {
            self.instructions[fork] = match is_greedy {
                true => Instruction::Either(fork + 1, end),
                false => Instruction::Either(end, fork + 1),
            };
        }
        Ok(can_be_empty || least == 0)
    }
}
