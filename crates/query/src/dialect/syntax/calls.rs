//! These helpers read the name and the arguments of a parsed call.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments,
};

pub fn function_name(call: &Function) -> &str {
    call.name.0.last().and_then(|part| part.as_ident()).map_or("", |name| &name.value)
}

/// Returns the arguments of a call, if each is an expression without a name.
pub fn plain_arguments(call: &Function) -> Option<Vec<Expr>> {
    let FunctionArguments::List(list) = &call.args else { return None };
    let plain = |argument: &FunctionArg| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr.clone()),
        _ => None,
    };
    list.args.iter().map(plain).collect()
}
