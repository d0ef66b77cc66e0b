//! Bounds the time and the memory that an expression takes.
//!
//! The interpreter has no limit of its own. So every value that is looped over, computed with, or put into a
//! list or a map is first passed through a function that charges for its size.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cel::common::ast::{CallExpr, Expr, operators};
use cel::{Context, ExecutionError, IdedExpr, Value};

use crate::tree::{is_namespace, parts};

/// No user can write a function of this name.
const CHARGE: &str = "@charge";
const CHARGE_PATTERN: &str = "@pattern";
/// A number, a list's item or a map's entry costs 1, and so do 16 bytes of text.
pub(crate) const BUDGET: usize = 1_000_000;
/// For the trial of an expression that is being compiled, which must not hold up its caller.
pub(crate) const TRIAL_BUDGET: usize = 10_000;
const BYTES_PER_UNIT: usize = 16;
/// A regular expression is compiled each time that it is used.
const PATTERN_COST: usize = 1000;

/// These only choose among their operands. The interpreter also knows `all` and `exists` by their shape.
const FREE: [&str; 8] = [
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
    operators::CONDITIONAL,
    operators::NOT_STRICTLY_FALSE,
    operators::INDEX,
    operators::OPT_INDEX,
    operators::OPT_SELECT,
];

pub(crate) fn add_charges(expression: &mut IdedExpr) {
    parts(expression).into_iter().for_each(add_charges);
    match &mut expression.expr {
        Expr::Comprehension(each) => wrap(&mut each.iter_range, CHARGE),
        // `map` and `filter` append to their result in place, and what they append has been charged for.
        Expr::Call(call) if FREE.contains(&&*call.func_name) || call.args.first().is_some_and(is_accumulator) => {}
        Expr::Call(call) => {
            if let Some(pattern) = call.args.last_mut().filter(|_| call.func_name == "matches") {
                wrap(pattern, CHARGE_PATTERN);
            }
            parts(expression).into_iter().filter(|part| !is_namespace(part)).for_each(|part| wrap(part, CHARGE));
        }
        Expr::List(_) | Expr::Map(_) | Expr::Struct(_) => {
            parts(expression).into_iter().for_each(|part| wrap(part, CHARGE))
        }
        _ => {}
    }
}

fn is_accumulator(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Ident(name) if name.starts_with('@'))
}

fn wrap(expression: &mut IdedExpr, function: &str) {
    let inner = std::mem::take(expression);
    expression.id = inner.id;
    expression.expr = Expr::Call(CallExpr { func_name: function.into(), target: None, args: vec![inner] });
}

fn size(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / BYTES_PER_UNIT,
        Value::Bytes(bytes) => bytes.len() / BYTES_PER_UNIT,
        Value::List(items) => items.iter().map(size).sum(),
        Value::Map(map) => map.map.iter().map(|(key, value)| size(&key.into()) + size(value)).sum(),
        Value::Opaque(opaque) => {
            opaque.downcast_ref::<cel::objects::OptionalValue>().and_then(|optional| optional.value()).map_or(0, size)
        }
        _ => 0,
    }
}

/// What one evaluation has spent.
#[derive(Clone)]
pub(crate) struct Meter {
    spent: Arc<AtomicUsize>,
    budget: usize,
}

impl Meter {
    pub fn install(context: &mut Context, budget: usize) -> Self {
        let meter = Self { spent: Arc::default(), budget };
        for (name, extra) in [(CHARGE, 0), (CHARGE_PATTERN, PATTERN_COST)] {
            let meter = meter.clone();
            context.add_function(name, move |value: Value| meter.charge(value, extra)).expect("the name is free");
        }
        meter
    }

    pub fn is_spent(&self) -> bool {
        self.spent.load(Ordering::Relaxed) > self.budget
    }

    fn charge(&self, value: Value, extra: usize) -> Result<Value, ExecutionError> {
        self.spent.fetch_add(size(&value) + extra, Ordering::Relaxed);
        if self.is_spent() { Err(ExecutionError::function_error(CHARGE, "too costly")) } else { Ok(value) }
    }
}
