//! The shape of a parsed expression.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr};

/// The expressions that this one is made of.
pub(crate) fn parts(expression: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    let entries = match &mut expression.expr {
        Expr::Unspecified | Expr::Ident(_) | Expr::Literal(_) => return Vec::new(),
        Expr::Select(select) => return vec![&mut select.operand],
        Expr::Call(call) => return call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::List(list) => return list.elements.iter_mut().collect(),
        Expr::Comprehension(each) => {
            return vec![
                &mut each.iter_range,
                &mut each.accu_init,
                &mut each.loop_cond,
                &mut each.loop_step,
                &mut each.result,
            ];
        }
        Expr::Map(map) => &mut map.entries,
        Expr::Struct(object) => &mut object.entries,
    };
    let parts = entries.iter_mut().flat_map(|entry| match &mut entry.expr {
        EntryExpr::StructField(field) => vec![&mut field.value],
        EntryExpr::MapEntry(entry) => vec![&mut entry.key, &mut entry.value],
    });
    parts.collect()
}

/// `optional` in `optional.of(x)` is part of the function's name, and no value.
pub(crate) fn is_namespace(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if name == "optional")
}

pub(crate) fn is_deeper_than(expression: &mut IdedExpr, depth: u16) -> bool {
    depth == 0 || parts(expression).into_iter().any(|part| is_deeper_than(part, depth - 1))
}
