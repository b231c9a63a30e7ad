//! The grammar is the parser's dialect. It has DataFusion's forms, with PostgreSQL's operators and
//! their precedence.

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::Token;

pub const GRAMMAR: &Grammar = &Grammar;

#[derive(Debug)]
pub struct Grammar;

type Parsed = Result<Expr, ParserError>;

/// Returns whether `ISNULL` comes next, which the parser would take for an alias.
fn is_short_null_test(parser: &Parser) -> bool {
    matches!(&parser.peek_token_ref().token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
}

/// Turns on forms that the parser asks a dialect about one by one.
macro_rules! accept {
    ($($form:ident),* $(,)?) => {
        $(fn $form(&self) -> bool {
            true
        })*
    };
}

impl Dialect for Grammar {
    /// The parser accepts some forms only from a dialect that it knows.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn is_identifier_start(&self, character: char) -> bool {
        character != '#' && GenericDialect.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        GenericDialect.is_identifier_part(character)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        let is_pattern_match = match &parser.peek_token_ref().token {
            Token::Word(word) => word.keyword == Keyword::OPERATOR,
            Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk => true,
            _ => false,
        };
        if is_short_null_test(parser) {
            return Some(Ok(self.prec_value(Precedence::Is)));
        } else if is_pattern_match {
            return Some(Ok(self.prec_value(Precedence::PgOther)));
        }
        PostgreSqlDialect {}.get_next_precedence(parser)
    }

    /// A sign binds more tightly than any operator but a cast, so `-2 ^ 2` is 4.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Parsed> {
        let op = match parser.peek_token_ref().token {
            Token::Minus => UnaryOperator::Minus,
            Token::Plus => UnaryOperator::Plus,
            _ => return None,
        };
        parser.advance_token();
        let operand = parser.parse_subexpr(self.prec_value(Precedence::AtTz));
        Some(operand.map(|operand| Expr::UnaryOp { op, expr: Box::new(operand) }))
    }

    fn parse_infix(&self, parser: &mut Parser, left: &Expr, precedence: u8) -> Option<Parsed> {
        use Keyword::{DISTINCT, FROM, IS, NOT};
        if is_short_null_test(parser) {
            parser.advance_token();
            return Some(Ok(Expr::IsNull(Box::new(left.clone()))));
        }
        type Build = fn(Box<Expr>, Box<Expr>) -> Expr;
        let build: Build = if parser.consume_token(&Token::Caret) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::PGExp, right }
        } else if parser.consume_token(&Token::Sharp) {
            |left, right| Expr::BinaryOp { left, op: BinaryOperator::BitwiseXor, right }
        } else if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
            Expr::IsDistinctFrom
        } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
            Expr::IsNotDistinctFrom
        } else {
            return None;
        };
        let right = parser.parse_subexpr(precedence);
        Some(right.map(|right| build(Box::new(left.clone()), Box::new(right))))
    }

    accept!(
        allow_extract_custom,
        allow_extract_single_quotes,
        support_map_literal_syntax,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_cte_without_as,
        supports_data_type_signed_suffix,
        supports_dictionary_syntax,
        supports_empty_projections,
        supports_explain_with_utility_options,
        supports_extract_comma_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_interval_options,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_match_recognize,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_parens_around_table_factor,
        supports_pipe_operator,
        supports_projection_trailing_commas,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_ilike,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_struct_literal,
        supports_unicode_string_literal,
        supports_values_as_table_factor,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    );
}
