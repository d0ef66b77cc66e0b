//! The selectors of DeviceClasses and ResourceClaims, which see one `device`.

use std::collections::HashMap;

use cel::common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue, MapExpr, operators};
use cel::{IdedExpr, Value};

use crate::library::{self, ParseQuantity};
use crate::{CompileError, EvaluationError, cost, tree};

const VARIABLE: &str = "device";
/// A selector runs on thousands of devices, and sees at most 32 values of each.
const BUDGET: usize = 20_000;

#[derive(Debug)]
pub struct DeviceSelector {
    expression: IdedExpr,
    parse_quantity: ParseQuantity,
}

/// A name without a domain is in that of the driver.
pub struct Device<'a> {
    pub driver: &'a str,
    pub attributes: Vec<(&'a str, &'a Attribute)>,
    /// In thousandths.
    pub capacity: Vec<(&'a str, i128)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Attribute {
    Int(i64),
    Bool(bool),
    String(Box<str>),
    Version(Box<str>),
}

impl DeviceSelector {
    /// The API server has checked the names. One that is not known here is an error when it is reached.
    pub fn compile(source: &str, parse_quantity: fn(&str) -> Option<i128>) -> Result<Self, CompileError> {
        let mut expression = crate::parse(source)?;
        expand(&mut expression);
        cost::add_charges(&mut expression);
        Ok(Self { expression, parse_quantity })
    }

    pub fn matches(&self, device: &Device) -> Result<bool, EvaluationError> {
        let mut attributes = Vec::new();
        for (name, attribute) in &device.attributes {
            let value = match attribute {
                Attribute::Int(number) => Value::Int(*number),
                Attribute::Bool(value) => Value::Bool(*value),
                Attribute::String(text) => Value::from(&**text),
                Attribute::Version(text) => {
                    library::version(text).map_err(|error| EvaluationError::Failed(error.to_string()))?
                }
            };
            attributes.push((*name, value));
        }
        let capacity = device.capacity.iter().map(|(name, millis)| (*name, library::quantity(*millis))).collect();
        let fields = HashMap::from([
            ("driver", Value::from(device.driver)),
            ("attributes", by_domain(device.driver, attributes)),
            ("capacity", by_domain(device.driver, capacity)),
        ]);
        let mut context = library::context(self.parse_quantity);
        context.add_variable_from_value(VARIABLE, fields);
        crate::run(&self.expression, context, BUDGET)
    }
}

fn by_domain(driver: &str, values: Vec<(&str, Value)>) -> Value {
    let mut domains = HashMap::<&str, HashMap<&str, Value>>::new();
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().insert(name, value);
    }
    domains.into()
}

/// Rewrites what Kubernetes adds to the language into what the interpreter has.
fn expand(expression: &mut IdedExpr) {
    tree::parts(expression).into_iter().for_each(expand);
    let id = expression.id;
    let part = |expr| IdedExpr { id, expr };
    let Expr::Call(call) = &mut expression.expr else { return };
    match &mut call.args[..] {
        // A domain that the device does not have is an empty map.
        [domains, _] if call.func_name == operators::INDEX && is_map_of_domains(domains) => {
            call.func_name = operators::OPT_INDEX.into();
            let target = Some(Box::new(std::mem::take(expression)));
            let args = vec![part(Expr::Map(MapExpr::default()))];
            *expression = part(Expr::Call(CallExpr { func_name: "orValue".into(), target, args }));
        }
        // `cel.bind(name, value, body)` is a loop over nothing, with the value as its accumulator.
        [IdedExpr { expr: Expr::Ident(name), .. }, value, body] if call.func_name == "bind" => {
            expression.expr = Expr::Comprehension(Box::new(ComprehensionExpr {
                iter_range: part(Expr::List(ListExpr::default())),
                iter_var: "@unused".into(),
                iter_var2: None,
                accu_var: name.clone(),
                accu_init: std::mem::take(value),
                loop_cond: part(Expr::Literal(LiteralValue::Boolean(false.into()))),
                loop_step: part(Expr::Ident(name.clone())),
                result: std::mem::take(body),
            }));
        }
        _ => {}
    }
}

fn is_map_of_domains(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Select(select) if select.operand.expr == Expr::Ident(VARIABLE.into()))
}
