//! Names a computed column as the query wrote it. DataFusion would call it `Int64(1)` or
//! `sum(history.orders.amount)`.

use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{self, Expr, Ident, SelectItem, SetExpr};

pub fn name_expressions(statement: &mut Statement) {
    if let Statement::Statement(statement) = statement
        && let ast::Statement::Query(query) = &mut **statement
    {
        name_first_select(&mut query.body);
    }
}

fn name_first_select(body: &mut SetExpr) {
    match body {
        SetExpr::Select(select) => name_items(&mut select.projection),
        SetExpr::Query(query) => name_first_select(&mut query.body),
        SetExpr::SetOperation { left, .. } => name_first_select(left),
        _ => {}
    }
}

fn name_items(items: &mut [SelectItem]) {
    let mut taken = std::collections::HashMap::new();
    for item in items {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        if matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)) {
            continue;
        }
        let written = expr.to_string();
        let name = match *taken.entry(written.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
            1 => written,
            uses => format!("{written}_{uses}"),
        };
        *item =
            SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) };
    }
}
