//! CEL expressions over Kubernetes objects.
//!
//! Users write them and the operator runs them, so a mistake is found when an expression is compiled, where
//! that is possible, and none can run or grow without a bound.

mod cost;
mod device;
mod library;
mod names;
mod tree;

use cel::parser::PrattParser;
use cel::{Context, IdedExpr, Value};

pub use self::device::{Attribute, Device, DeviceSelector};

const LONGEST: usize = 4096;
const DEEPEST: u16 = 32;

/// An expression over one variable, which must come out true or false.
#[derive(Debug)]
pub struct Condition {
    variable: &'static str,
    expression: IdedExpr,
}

/// Lines and columns count from 1.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {cause}")]
pub struct CompileError {
    pub line: usize,
    pub column: usize,
    pub cause: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum EvaluationError {
    #[error("it is too costly, and was cut off")]
    TooCostly,
    #[error("its result is of type {0}, not true or false")]
    NotBoolean(String),
    #[error("{0}")]
    Failed(String),
}

impl Condition {
    pub fn compile(source: &str, variable: &'static str) -> Result<Self, CompileError> {
        let mut expression = parse(source)?;
        if let Some((name, cause)) = names::first_unknown(&mut expression, &mut vec![variable.into()]) {
            return Err(CompileError::at(source, names::first_use(source, &name), cause));
        }
        cost::add_charges(&mut expression);
        let condition = Self { variable, expression };
        // There is no type checker, but a result that needs no field shows its type.
        match condition.evaluate_within(&serde_json::json!({}), cost::TRIAL_BUDGET) {
            Err(error @ EvaluationError::NotBoolean(_)) => Err(CompileError::at(source, 0, error.to_string())),
            _ => Ok(condition),
        }
    }

    pub fn evaluate(&self, object: &serde_json::Value) -> Result<bool, EvaluationError> {
        self.evaluate_within(object, cost::BUDGET)
    }

    fn evaluate_within(&self, object: &serde_json::Value, budget: usize) -> Result<bool, EvaluationError> {
        let mut context = Context::default();
        context.add_variable_from_value(self.variable, from_json(object));
        run(&self.expression, context, budget)
    }
}

fn parse(source: &str) -> Result<IdedExpr, CompileError> {
    if source.len() > LONGEST {
        return Err(CompileError::at(source, LONGEST, format!("it is longer than {LONGEST} bytes")));
    }
    let parser = PrattParser::new().max_recursion_depth(DEEPEST).enable_optional_syntax(true);
    let mut expression = parser.parse(source).map_err(|errors| {
        let ((line, column), cause) =
            errors.errors.into_iter().next().map(|error| (error.pos, error.msg)).unwrap_or_default();
        CompileError { line: line.max(1).unsigned_abs(), column: column.max(1).unsigned_abs(), cause }
    })?;
    // The parser limits brackets, but not chains such as `a + b + c`.
    if tree::is_deeper_than(&mut expression, DEEPEST * 2) {
        return Err(CompileError::at(source, 0, "it is nested too deeply".into()));
    }
    Ok(expression)
}

/// The expression must have its charges.
fn run(expression: &IdedExpr, mut context: Context, budget: usize) -> Result<bool, EvaluationError> {
    let meter = cost::Meter::install(&mut context, budget);
    match context.resolve(expression) {
        // `||` and `exists` can pass over an error, this one included.
        _ if meter.is_spent() => Err(EvaluationError::TooCostly),
        Ok(Value::Bool(result)) => Ok(result),
        Ok(other) => Err(EvaluationError::NotBoolean(other.type_of().to_string())),
        Err(error) => Err(EvaluationError::Failed(error.to_string())),
    }
}

/// Whole numbers are `int`, as in Kubernetes. Serde would make the positive ones `uint`, which `x + 1` refuses.
fn from_json(json: &serde_json::Value) -> Value {
    use serde_json::Value as Json;
    match json {
        Json::Null => Value::Null,
        Json::Bool(value) => Value::Bool(*value),
        Json::Number(number) => number.as_i64().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Int),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => items.iter().map(from_json).collect::<Vec<_>>().into(),
        Json::Object(fields) => {
            let fields = fields.iter().map(|(name, field)| (name.clone(), from_json(field)));
            fields.collect::<std::collections::HashMap<_, _>>().into()
        }
    }
}

impl CompileError {
    fn at(source: &str, offset: usize, cause: String) -> Self {
        let before = &source[..source.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        Self { line: before.matches('\n').count() + 1, column, cause }
    }
}
