//! Finds misspelt variables and functions, which the interpreter would notice only when it came to them.

use cel::common::ast::{CallExpr, Expr, LiteralValue};
use cel::{Context, ExecutionError, IdedExpr};

use crate::tree::{is_namespace, parts};

/// The first name that is unknown, and what to say of it. `variables` are those in scope.
pub(crate) fn first_unknown(expression: &mut IdedExpr, variables: &mut Vec<String>) -> Option<(String, String)> {
    let outer = variables.len();
    match &expression.expr {
        Expr::Ident(name) if !variables.contains(name) && !is_namespace(expression) && is_undeclared(expression) => {
            return Some((name.clone(), format!("{name} is not known; the variable is {}", variables[0])));
        }
        Expr::Call(call) if !is_known_function(call) => {
            return Some((call.func_name.clone(), format!("there is no function {}", call.func_name)));
        }
        Expr::Comprehension(each) => {
            variables.extend([&each.iter_var, &each.accu_var].into_iter().chain(&each.iter_var2).cloned());
        }
        _ => {}
    }
    let unknown = parts(expression).into_iter().find_map(|part| first_unknown(part, variables));
    variables.truncate(outer);
    unknown
}

/// The offset at which the name first stands as a word. The parser keeps no positions.
pub(crate) fn first_use(source: &str, name: &str) -> usize {
    let is_in_a_word = |c: char| c.is_alphanumeric() || c == '_';
    let stands_alone =
        |at: &usize| !source[..*at].ends_with(is_in_a_word) && !source[at + name.len()..].starts_with(is_in_a_word);
    source.match_indices(name).map(|(at, _)| at).find(stands_alone).unwrap_or(0)
}

fn is_undeclared(expression: &IdedExpr) -> bool {
    matches!(Context::default().resolve(expression), Err(ExecutionError::UndeclaredReference(_)))
}

/// Calls it with nulls, to which a function that exists objects in another way.
fn is_known_function(call: &CallExpr) -> bool {
    let is_operator = call.func_name.contains(['_', '@']) && !call.func_name.starts_with(char::is_alphabetic);
    let null = || IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::Null) };
    let target =
        call.target.as_ref().map(|target| if is_namespace(target) { target.clone() } else { Box::new(null()) });
    let trial =
        CallExpr { func_name: call.func_name.clone(), target, args: call.args.iter().map(|_| null()).collect() };
    is_operator || !is_undeclared(&IdedExpr { id: 0, expr: Expr::Call(trial) })
}
